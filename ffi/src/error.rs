//! Status codes, the last error's message, and the barrier that stops a panic.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ratezone::{Error, ErrorKind};

/// What a function returns. A refusal is a decision, so it comes with `RATEZONE_OK`.
/// The numbers never change, and later versions may add more.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ratezone_status {
    /// The function did its work and wrote its outputs.
    RATEZONE_OK = 0,
    /// The configuration is wrong.
    RATEZONE_ERROR_CONFIG = 1,
    /// No zone has that name.
    RATEZONE_ERROR_UNKNOWN_ZONE = 2,
    /// The key is empty, too long, or not of the zone's kind.
    RATEZONE_ERROR_INVALID_KEY = 3,
    /// A cost, tier, rate or other argument is wrong.
    RATEZONE_ERROR_INVALID_ARGUMENT = 4,
    /// Nothing serves the runtime directory.
    RATEZONE_ERROR_NO_DAEMON = 5,
    /// The runtime directory, the socket or a zone file is closed to the caller.
    RATEZONE_ERROR_PERMISSION_DENIED = 6,
    /// The daemon broke the socket protocol.
    RATEZONE_ERROR_PROTOCOL = 7,
    /// The zone files are damaged, or have a layout that this version cannot read.
    RATEZONE_ERROR_LAYOUT = 8,
    /// A daemon serves the runtime directory.
    RATEZONE_ERROR_ALREADY_RUNNING = 9,
    /// The operating system refused something else.
    RATEZONE_ERROR_IO = 10,
    /// A pointer or handle that is needed is NULL.
    RATEZONE_ERROR_NULL = 100,
    /// A handle was freed already, or is not of the type that the function takes.
    RATEZONE_ERROR_BAD_HANDLE = 101,
    /// A bug in ratezone.
    RATEZONE_ERROR_INTERNAL = 102,
}

use ratezone_status::*;

/// A `ratezone_status` from C, which may be any number.
pub type AnyStatus = u32;

const MESSAGES: [(ratezone_status, &CStr); 14] = [
    (RATEZONE_OK, c"success"),
    (RATEZONE_ERROR_CONFIG, c"the configuration is wrong"),
    (RATEZONE_ERROR_UNKNOWN_ZONE, c"no zone has that name"),
    (RATEZONE_ERROR_INVALID_KEY, c"the key is not valid"),
    (RATEZONE_ERROR_INVALID_ARGUMENT, c"an argument is not valid"),
    (RATEZONE_ERROR_NO_DAEMON, c"no daemon serves the runtime directory"),
    (RATEZONE_ERROR_PERMISSION_DENIED, c"permission denied"),
    (RATEZONE_ERROR_PROTOCOL, c"the daemon broke the socket protocol"),
    (RATEZONE_ERROR_LAYOUT, c"the zone files are damaged or of another version"),
    (RATEZONE_ERROR_ALREADY_RUNNING, c"a daemon serves the runtime directory already"),
    (RATEZONE_ERROR_IO, c"the operating system refused a request"),
    (RATEZONE_ERROR_NULL, c"a pointer that is needed is NULL"),
    (RATEZONE_ERROR_BAD_HANDLE, c"the handle was freed, or is of another type"),
    (RATEZONE_ERROR_INTERNAL, c"a bug in ratezone"),
];

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// A failure whose message is this thread's last error already, so that it fits in a register.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure(pub ratezone_status);

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(status: ratezone_status, message: impl std::fmt::Display) -> Self {
        let message = CString::new(message.to_string().replace('\0', "\\0")).ok();
        let _ = LAST_ERROR.try_with(|last| last.replace(message));
        Self(status)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn null(what: &str) -> Self {
        Self::new(RATEZONE_ERROR_NULL, format_args!("{what} is NULL; pass a valid one"))
    }

    #[cold]
    fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(RATEZONE_ERROR_INTERNAL, format_args!("a bug in ratezone; report it: {text}"))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Config => RATEZONE_ERROR_CONFIG,
            ErrorKind::UnknownZone => RATEZONE_ERROR_UNKNOWN_ZONE,
            ErrorKind::InvalidKey => RATEZONE_ERROR_INVALID_KEY,
            ErrorKind::InvalidArgument => RATEZONE_ERROR_INVALID_ARGUMENT,
            ErrorKind::NoDaemon => RATEZONE_ERROR_NO_DAEMON,
            ErrorKind::PermissionDenied => RATEZONE_ERROR_PERMISSION_DENIED,
            ErrorKind::Protocol => RATEZONE_ERROR_PROTOCOL,
            ErrorKind::Layout => RATEZONE_ERROR_LAYOUT,
            ErrorKind::AlreadyRunning => RATEZONE_ERROR_ALREADY_RUNNING,
            ErrorKind::Io => RATEZONE_ERROR_IO,
        };
        Self::new(status, error)
    }
}

/// Runs the body of an exported function, and turns a panic in it into a failure.
#[inline(always)]
pub(crate) fn barrier<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // `AssertUnwindSafe` is callable itself, but a large body would not be inlined through it.
    let body = AssertUnwindSafe(body);
    let result = catch_unwind(
        #[inline(always)]
        move || ({ body }.0)(),
    );
    result.unwrap_or_else(|panic| Err(Failure::of_panic(panic)))
}

#[inline(always)]
pub(crate) fn status_of<T>(result: Result<T>) -> ratezone_status {
    result.map_or_else(|failure| failure.0, |_| RATEZONE_OK)
}

/// [`barrier`], for a function that returns its status.
#[inline(always)]
pub(crate) fn guarded(body: impl FnOnce() -> Result<()>) -> ratezone_status {
    status_of(barrier(body))
}

/// A fixed phrase for `status`. It is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_status_message(status: AnyStatus) -> *const c_char {
    let found = MESSAGES.iter().find(|(known, _)| *known as u32 == status);
    found.map_or(c"an unknown status", |(_, message)| message).as_ptr()
}

/// The cause and the remedy of this thread's last failure, or "" if it has had none.
/// A success leaves it as it is. The text is valid until the thread fails again or ends.
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_last_error() -> *const c_char {
    let last = LAST_ERROR.try_with(|last| Some(last.try_borrow().ok()?.as_ref()?.as_ptr()));
    last.ok().flatten().unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guarded(|| panic!("slot {} is torn", 7)), RATEZONE_ERROR_INTERNAL);
        // SAFETY: it is a C string, and nothing fails while it is read.
        let message = unsafe { CStr::from_ptr(ratezone_last_error()) };
        assert_eq!(message, c"a bug in ratezone; report it: slot 7 is torn");
    }

    #[test]
    fn a_status_has_the_number_of_its_error_kind_and_a_message() {
        for &kind in ErrorKind::ALL {
            let status = Failure::from(Error::new(kind, "")).0;
            assert_eq!(status as u32, kind as u32);
            assert!(MESSAGES.iter().any(|(known, _)| *known == status), "{kind}");
        }
    }
}
