//! The rate-limiting sidecar.

fn main() -> std::process::ExitCode {
    ratezone_daemon::ratezoned(std::env::args_os()).into()
}
