//! The `branchwise` command, without Python tasks.

fn main() -> std::process::ExitCode {
    branchwise_cli::main(std::env::args_os(), branchwise_cli::registry()).into()
}
