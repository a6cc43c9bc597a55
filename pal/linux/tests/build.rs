//! Links the images that take the libOS's place.

fn main() {
    println!("cargo::rustc-env=HOSTILE_IMAGE={}", image_build::cdylib("linux-hostile", "run_check").display());
    println!("cargo::rustc-env=CONFORMANCE_IMAGE={}", image_build::cdylib("pal-conformance", "run_check").display());
}
