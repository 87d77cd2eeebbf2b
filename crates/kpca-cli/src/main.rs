use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(kpca_cli::run(std::env::args_os()))
}
