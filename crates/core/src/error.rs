//! The one error type of every ratezone interface. A refusal is a decision, never an error.

use std::fmt;

use crate::vocabulary::vocabulary;

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

vocabulary! {
    /// What went wrong. The numbers are the error codes of the socket protocol.
    pub enum ErrorKind ("error kind") {
        /// The configuration is wrong.
        Config = 1, "config";
        /// No zone has that name.
        UnknownZone = 2, "unknown_zone";
        /// The key is empty, too long, or not of the zone's kind.
        InvalidKey = 3, "invalid_key";
        /// A cost, tier, rate or other argument is wrong.
        InvalidArgument = 4, "invalid_argument";
        /// Nothing serves the runtime directory.
        NoDaemon = 5, "no_daemon";
        /// The runtime directory, the socket or a zone file is closed to the caller.
        PermissionDenied = 6, "permission_denied";
        /// The other end broke the socket protocol.
        Protocol = 7, "protocol";
        /// The zone files are damaged, or have a layout that this version cannot read.
        Layout = 8, "layout";
        /// Another daemon serves the runtime directory.
        AlreadyRunning = 9, "already_running";
        /// The operating system refused something else.
        Io = 10, "io";
    }
}

/// A failure, with a message that names its cause.
// Boxed so that `Result<bool>` comes back in registers.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of `kind`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// An [`ErrorKind::InvalidArgument`].
    #[cold]
    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The operating system's `error`, met while doing `what`.
    #[cold]
    pub fn io(what: impl fmt::Display, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        let kind = match error.kind() {
            std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("{what}: {error}"))
    }

    /// The same error, with `place` in front of its message.
    #[cold]
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {}", self.message()))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The cause, and the remedy where there is one.
    pub fn message(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind(), self.message())
    }
}

impl std::error::Error for Error {}
