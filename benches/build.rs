//! Links the image that times the PAL's calls.

fn main() {
    println!("cargo::rustc-env=BENCH_IMAGE={}", image_build::cdylib("bench-image", "run_check").display());
}
