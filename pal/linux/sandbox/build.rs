//! Links the PAL's image, for the monitor to start.

fn main() {
    println!("cargo::rustc-env=GRAPHENE_PAL={}", image_build::static_pie("pal-linux").display());
}
