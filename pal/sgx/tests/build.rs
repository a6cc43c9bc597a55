//! Links the images that take the place of the libOS, and the one that takes the untrusted half's.

fn main() {
    println!("cargo::rustc-env=CONFORMANCE_IMAGE={}", image_build::cdylib("pal-conformance", "run_check").display());
    println!("cargo::rustc-env=VICTIM_IMAGE={}", image_build::cdylib("sgx-victim", "run_check").display());
    println!("cargo::rustc-env=LIAR_IMAGE={}", image_build::cdylib("sgx-liar", "sgx_untrusted_start").display());
}
