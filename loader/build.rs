//! Links the libOS's image, for the launcher to embed.

fn main() {
    let image = image_build::cdylib("libos", "graphene_start");
    println!("cargo::rustc-env=GRAPHENE_LIBOS={}", image.display());
}
