//! Compiles the launcher, which the library carries within itself.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=launcher/main.rs");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["launcher/main.rs", "--edition=2024", "--target", &var("TARGET")?]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-o", &format!("{}/launcher", var("OUT_DIR")?)]);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err("the launcher did not compile".into()) }
}
