//! Compiles the libtorch calls that tch lacks, and links this crate's tests against libtorch.

include!("link_torch.rs");

fn main() {
    link_torch(true);
    let headers = libtorch_folder().with_file_name("include");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .warnings(false)
        .include(headers)
        .file("src/libtorch.cpp")
        .compile("libtorch_calls");
    println!("cargo:rerun-if-changed=src/libtorch.cpp");
    println!("cargo:rerun-if-changed=../../models");
}
