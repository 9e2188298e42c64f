//! The operator's tool.

fn main() -> std::process::ExitCode {
    ratezone_daemon::ratectl(std::env::args_os()).into()
}
