//! The daemon, built beside the tests so that they never run a stale one.

fn main() -> std::process::ExitCode {
    ratezone_daemon::ratezoned(std::env::args_os()).into()
}
