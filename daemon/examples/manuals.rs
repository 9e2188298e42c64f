//! Writes the man pages and shell completions of `ratezoned` and `ratectl` under a directory such
//! as `/usr/share`: `cargo run --example manuals DIRECTORY YYYY-MM-DD`.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

fn main() -> ExitCode {
    let [_, share, date] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        eprintln!("usage: manuals DIRECTORY YYYY-MM-DD");
        return ExitCode::FAILURE;
    };
    let (share, date) = (Path::new(share), date.to_string_lossy());
    for command in ratezone_daemon::commands() {
        if let Err(error) = describe(command, share, &date) {
            eprintln!("manuals: cannot write under {}: {error}", share.display());
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn describe(command: Command, share: &Path, date: &str) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    write_pages(&command, share, date)?;

    let name = command.get_name().to_owned();
    for (shell, path) in [
        (Shell::Bash, format!("bash-completion/completions/{name}")),
        (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
        (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        write(&share.join(path), &script)?;
    }
    Ok(())
}

/// A page for `command`, and one for each subcommand.
fn write_pages(command: &Command, share: &Path, date: &str) -> io::Result<()> {
    let page = Man::new(command.clone())
        .date(date)
        .source(concat!("ratezone ", env!("CARGO_PKG_VERSION")))
        .manual("ratezone manual");
    let mut text = Vec::new();
    page.render(&mut text)?;
    write(&share.join("man/man1").join(page.get_filename()), &text)?;
    command.get_subcommands().try_for_each(|subcommand| write_pages(subcommand, share, date))
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(path.with_file_name(""))?;
    std::fs::write(path, contents)
}
