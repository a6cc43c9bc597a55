//! Links the libOS's image, for the launcher to embed.

fn main() {
    // The unwinder, linked in: loading libgcc_s would cost every start.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    let image = image_build::cdylib("libos", "graphene_start");
    println!("cargo::rustc-env=GRAPHENE_LIBOS={}", image.display());
}
