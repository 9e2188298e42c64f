//! Benchmarks of ratezone beside its peers. `tests/bench/run` builds and starts them.

mod features;
mod load;
mod measure;
mod peers;
mod socket;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["shared"] => peers::run(),
        ["features"] => features::run(),
        ["socket"] => socket::run(),
        // The servers of the socket benchmark are this program too.
        ["echo", path] => load::echo(path.as_ref()),
        ["ratezoned", ..] => return ratezone_daemon::ratezoned(std::env::args_os().skip(1)).into(),
        _ => {
            eprintln!("usage: ratezone-bench shared | features | socket");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
