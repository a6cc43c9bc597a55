//! Links the libOS's image, for the launcher to embed.

fn main() {
    // The unwinder, linked in: loading libgcc_s would cost every start.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    let order = std::path::absolute("../libos/hot.ld").expect("there is a working directory");
    let image = image_build::ordered_cdylib("libos", "graphene_start", &order);
    println!("cargo::rustc-env=GRAPHENE_LIBOS={}", image.display());
}
