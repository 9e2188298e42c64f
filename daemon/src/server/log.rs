//! The daemon's log on standard error, and its notices to systemd.

use std::fmt::Display;
use std::sync::LazyLock;

use sd_notify::NotifyState;

/// systemd names the journal's socket, since standard error may have been redirected since.
static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream = rustix::fs::fstat(std::io::stderr())
        .map(|found| format!("{}:{}", found.st_dev, found.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
});

/// One line, which the journal gets with its syslog `priority` and other readers with our name.
fn line(priority: u8, message: impl Display) {
    let message = message.to_string().replace(char::is_control, "\u{fffd}");
    match *IS_JOURNAL {
        true => crate::report(format_args!("<{priority}>{message}")),
        false => crate::report(format_args!("ratezoned: {message}")),
    }
}

pub(super) fn error(message: impl Display) {
    line(3, message);
}

pub(super) fn warning(message: impl Display) {
    line(4, message);
}

pub(super) fn notice(message: impl Display) {
    line(5, message);
}

/// Does nothing unless a service manager is listening.
pub(super) fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        warning(format_args!("cannot notify the service manager: {error}"));
    }
}
