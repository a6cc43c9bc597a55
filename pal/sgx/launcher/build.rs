//! Links the images of the trusted PAL and of the untrusted half.

fn main() {
    println!("cargo::rustc-env=SGX_ENCLAVE={}", image_build::cdylib("sgx-enclave", "sgx_entry").display());
    println!(
        "cargo::rustc-env=SGX_UNTRUSTED={}",
        image_build::cdylib("sgx-untrusted", "sgx_untrusted_start").display()
    );
}
