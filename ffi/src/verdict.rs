//! An HTTP request between its check and the end of its response.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use ratezone::Error;
use ratezone::http::{HeaderName, Refusal, Verdict};

use crate::error::{Result, guarded, ratezone_status};
use crate::handles::{Handles, Held, Kind, MANY};
use crate::http_request::{ratezone_header, ratezone_text};
use crate::pointers::output;

/// An HTTP request that has been checked. It holds the request's slots in concurrency zones, and
/// its place among those that are delayed.
pub struct ratezone_verdict;

/// The most header lines that this or any later version gives.
pub const RATEZONE_MAX_HEADERS: usize = 16;
const _: () = assert!(HeaderName::ALL.len() <= RATEZONE_MAX_HEADERS);

/// What to send. Each text is ASCII and has a NUL after it. They are valid until the verdict is
/// freed or gives another response.
#[repr(C)]
pub struct ratezone_response {
    /// The HTTP status.
    pub status: u16,
    /// A refusal's reason phrase, such as "Too Many Requests"; else "".
    pub phrase: *const c_char,
    /// A refusal's body; else empty.
    pub body: ratezone_text,
    /// How many of `headers` are set.
    pub header_count: usize,
    /// The header lines. HTTP/2 wants their names in lower case.
    pub headers: [ratezone_header; RATEZONE_MAX_HEADERS],
    /// Room for later fields. The library zeroes it.
    pub reserved: [u64; 4],
}

pub(crate) struct OpenVerdict {
    verdict: Verdict,
    /// The `Accept` header of a request that was refused.
    accept: Vec<u8>,
    /// What the last response points into.
    texts: Vec<u8>,
}

impl Held for Box<Mutex<OpenVerdict>> {
    type Opaque = ratezone_verdict;
    const KIND: Kind = Kind::Verdict;
    const WHAT: &str = "verdict";
    const REMEDY: &str = "free a verdict only after its last use";
}

pub(crate) static VERDICTS: Handles<Box<Mutex<OpenVerdict>>, MANY> = Handles::new();

impl OpenVerdict {
    #[inline]
    pub(crate) fn new(verdict: Verdict, accept: &[u8]) -> Box<Mutex<Self>> {
        let accept = if verdict.allowed() { Vec::new() } else { accept.to_vec() };
        Box::new(Mutex::new(Self { verdict, accept, texts: Vec::new() }))
    }
}

/// Writes a response where the caller wants it, with its texts end to end in a verdict.
struct Writer<'a> {
    texts: &'a mut Vec<u8>,
    response: &'a mut ratezone_response,
}

/// The names in C's form, each at the index `name as usize`.
static NAMES: [[u8; 24]; HeaderName::ALL.len()] = {
    let (mut names, mut index) = ([[0; 24]; HeaderName::ALL.len()], 0);
    while index < names.len() {
        let name = HeaderName::ALL[index].as_str().as_bytes();
        assert!(name.len() < names[index].len());
        names[index].split_at_mut(name.len()).0.copy_from_slice(name);
        index += 1;
    }
    names
};

impl<'a> Writer<'a> {
    /// The usual `RateLimit` fields fit.
    const USUAL_BYTES: usize = 128;

    #[inline(always)]
    fn new(
        texts: &'a mut Vec<u8>,
        out: &'a mut MaybeUninit<ratezone_response>,
        status: u16,
    ) -> Self {
        const EMPTY: &CStr = c"";
        texts.clear();
        texts.reserve(Self::USUAL_BYTES);
        // SAFETY: it is made of integers and pointers, so all zeros is a value.
        let response = unsafe {
            out.as_mut_ptr().write_bytes(0, 1);
            out.assume_init_mut()
        };
        (response.status, response.phrase) = (status, EMPTY.as_ptr());
        response.body.bytes = EMPTY.as_ptr();
        Self { texts, response }
    }

    #[inline(always)]
    fn keep(&mut self, text: &str) {
        self.texts.extend_from_slice(text.as_bytes());
        self.texts.push(0);
    }

    #[inline(always)]
    fn header(&mut self, name: HeaderName, value: &str) {
        self.keep(value);
        let header = &mut self.response.headers[self.response.header_count];
        let bytes = NAMES[name as usize].as_ptr().cast();
        header.name = ratezone_text { bytes, length: name.as_str().len() };
        header.value.length = value.len();
        self.response.header_count += 1;
    }

    /// Pointers are taken only now, when the texts can no longer move. Gives that of the text after
    /// the headers' values.
    #[inline(always)]
    fn finish_headers(&mut self) -> *const c_char {
        let headers = self.response.headers[..self.response.header_count].iter_mut();
        headers.fold(self.texts.as_ptr().cast(), |start, header| {
            header.value.bytes = start;
            start.wrapping_add(header.value.length + 1)
        })
    }

    fn finish_with(mut self, phrase: &str, body: &str) {
        self.keep(phrase);
        self.keep(body);
        self.response.phrase = self.finish_headers();
        let bytes = self.response.phrase.wrapping_add(phrase.len() + 1);
        self.response.body = ratezone_text { bytes, length: body.len() };
    }
}

/// Safety: the header's rules for pointers.
#[inline(always)]
unsafe fn with_verdict(
    verdict: *mut ratezone_verdict,
    action: impl FnOnce(&mut OpenVerdict) -> Result<()>,
) -> ratezone_status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let open = unsafe { VERDICTS.get(verdict) }?;
        action(&mut open.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

/// The whole response to a request that was refused: a page for a browser, and for the rest
/// application/problem+json. It is an error if the request was allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_verdict_refusal(
    verdict: *mut ratezone_verdict,
    response: *mut ratezone_response,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe {
        with_verdict(verdict, |open| {
            let out = output(response, "response")?;
            let refusal = open.verdict.refusal(&open.accept).ok_or_else(|| {
                Error::argument("the request was allowed; call ratezone_verdict_headers for it")
            })?;
            let mut writer = Writer::new(&mut open.texts, out, refusal.status);
            refusal.headers.iter().for_each(|(name, value)| writer.header(*name, value));
            writer.finish_with(Refusal::phrase(refusal.status), &refusal.body);
            Ok(())
        })
    }
}

/// The headers to add to the application's own response, whose HTTP status is `status`: the
/// RateLimit fields, and on a refusal Retry-After.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_verdict_headers(
    verdict: *mut ratezone_verdict,
    status: u16,
    response: *mut ratezone_response,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe {
        with_verdict(verdict, |open| {
            let mut writer = Writer::new(&mut open.texts, output(response, "response")?, status);
            open.verdict.headers(status, |name, value| writer.header(name, value));
            writer.finish_headers();
            Ok(())
        })
    }
}

/// Says that the request's delay is over, which makes room for another delayed request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_verdict_end_delay(
    verdict: *mut ratezone_verdict,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe {
        with_verdict(verdict, |open| {
            open.verdict.end_delay();
            Ok(())
        })
    }
}

/// Frees a verdict, which gives its slots back and ends its delay. NULL is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_verdict_free(verdict: *mut ratezone_verdict) -> ratezone_status {
    guarded(|| VERDICTS.remove(verdict))
}
