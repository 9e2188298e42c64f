//! An HTTP request as C gives it.

use std::ffi::c_char;

use ratezone::Error;
use ratezone::http::{Header, Request, Rules};
use smallvec::SmallVec;

use crate::error::Result;
use crate::key::ratezone_key;
use crate::pointers::{array, unused};

/// Bytes that need no NUL after them, and need not be UTF-8. With NULL `bytes` it is absent.
/// `ratezone_text_of` makes one from a C string.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ratezone_text {
    /// The first byte.
    pub bytes: *const c_char,
    /// How many there are.
    pub length: usize,
}

/// One header line.
#[repr(C)]
pub struct ratezone_header {
    /// Its name, in any letter case.
    pub name: ratezone_text,
    /// Its value.
    pub value: ratezone_text,
}

/// What the rules look at. Zero it, and set the first five and whatever else you have.
#[repr(C)]
pub struct ratezone_http_request {
    /// The method.
    pub method: ratezone_text,
    /// The target as it was sent, such as "/search?q=a%20b".
    pub target: ratezone_text,
    /// The other end of the connection: a `ratezone_key_sockaddr`, which may be `AF_UNIX`, an
    /// address, or its text with or without a port. Other text stands for a Unix socket.
    pub peer: ratezone_key,
    /// The header lines, in the order in which they came.
    pub headers: *const ratezone_header,
    /// How many there are.
    pub header_count: usize,
    /// The query, from a server that gives it apart from the path.
    pub query: ratezone_text,
    /// The host, if not that of the Host header.
    pub host: ratezone_text,
    /// The application's id of the user.
    pub user: ratezone_text,
    /// The user's tier. A zone that has no such tier uses its own limit.
    pub tier: ratezone_text,
    /// The application's name for the route, such as "/items/{id}".
    pub route: ratezone_text,
    /// Whether `target` is a path alone with its % escapes already decoded, as CGI gives it.
    pub decoded: bool,
    /// Room for later fields. It must be zero.
    pub reserved: [u32; 11],
}

/// The header lines that the rules read. There are seldom more than fit on the stack.
pub(crate) type Wanted<'a> = SmallVec<Header<'a>, 32>;

impl ratezone_text {
    /// Empty if it is absent. Safety: `bytes` is NULL or has `length` of them.
    #[inline(always)]
    unsafe fn read<'a>(self, what: &str) -> Result<&'a [u8]> {
        // SAFETY: the caller's promise.
        unsafe { array(self.bytes.cast(), self.length, what) }
    }

    /// Safety: as for `read`.
    #[inline(always)]
    unsafe fn optional<'a>(self, what: &str) -> Result<Option<&'a [u8]>> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { self.read(what) }?;
        Ok((!self.bytes.is_null()).then_some(bytes))
    }
}

impl ratezone_http_request {
    /// The request, with those of its headers that `rules` read, and its first `Accept`.
    /// Safety: the header's rules for pointers.
    #[inline(always)]
    pub(crate) unsafe fn read<'a, 'w>(
        &self,
        rules: &Rules,
        wanted: &'w mut Wanted<'a>,
    ) -> Result<(Request<'w>, &'a [u8])> {
        unused(&self.reserved, "the request")?;
        let mut accept = None;
        // SAFETY: the caller's promise.
        unsafe {
            for header in array(self.headers, self.header_count, "headers")? {
                let name = header.name.read("a header's name")?;
                if rules.wants_header(name) {
                    wanted.push((name, header.value.read("a header's value")?));
                }
                if accept.is_none() && name.eq_ignore_ascii_case(b"accept") {
                    accept = Some(header.value.read("a header's value")?);
                }
            }
            let request = Request {
                method: self.method.read("method")?,
                target: self.target.read("target")?,
                query: self.query.optional("query")?,
                decoded: self.decoded,
                host: self.host.optional("host")?,
                peer: self.peer.peer()?,
                headers: wanted,
                user: self.user.optional("user")?,
                // No zone has a tier whose name is not UTF-8.
                tier: self.tier.optional("tier")?.and_then(|tier| str::from_utf8(tier).ok()),
                route: self.route.optional("route")?,
            };
            Ok((request, accept.unwrap_or_default()))
        }
    }

    /// One that was left out would match no rule, and be a free pass.
    #[inline(always)]
    pub(crate) fn require_request_line(&self) -> Result<()> {
        if self.method.length > 0 && (self.target.length > 0 || self.decoded) {
            return Ok(());
        }
        let message = "the request's method or target is empty; set both, with their lengths";
        Err(Error::argument(message).into())
    }
}
