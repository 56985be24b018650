//! `include_dir!` does not notice a changed file by itself.

fn main() {
    println!("cargo::rerun-if-changed=assets");
}
