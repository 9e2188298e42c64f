//! Requests from bytes, and responses to bytes. There is no I/O here.

use std::borrow::Cow;
use std::fmt::NumBuffer;
use std::mem::MaybeUninit;

use httparse::Status;
use ratezone::http::Refusal;

/// Twice what any of the proxies takes from a client by default, Go's megabyte aside.
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_BODY_BYTES: usize = 256 << 10;
pub(super) const MAX_HEADERS: usize = 256;
/// A body in chunks is read again as it grows, so their number is bounded too.
const MAX_CHUNKS: usize = 1024;

pub(super) type HeaderRoom<'a> = [MaybeUninit<httparse::Header<'a>>; MAX_HEADERS];

/// A whole request to the endpoint.
pub(super) struct Message<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub headers: &'a [httparse::Header<'a>],
    pub body: Cow<'a, [u8]>,
    pub ending: Ending,
    /// The bytes of input that it took.
    pub length: usize,
}

/// What becomes of the connection after a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Stays,
    /// HTTP/1.0 must be told that it stays.
    StaysOnRequest,
    Closes,
}

/// Why input is no request: a status, and its explanation.
pub(super) type Fault = (u16, &'static str);

const HEAD_TOO_LARGE: Fault = (431, "the headers are over 128KiB, or more than 256");
const BODY_TOO_LARGE: Fault = (413, "the body is over 256KiB, or in more than 1024 chunks");
const MALFORMED: Fault = (400, "the request is not valid HTTP/1");

impl<'a> Message<'a> {
    /// The request at the front of `input`, once all of it is there.
    pub(super) fn parse<'b: 'a>(
        input: &'b [u8],
        room: &'a mut HeaderRoom<'b>,
    ) -> Result<Option<Self>, Fault> {
        let mut head = httparse::Request::new(&mut []);
        let length = match head.parse_with_uninit_headers(input, room) {
            Ok(Status::Complete(length)) if length <= MAX_HEAD_BYTES => length,
            Ok(Status::Partial) if input.len() <= MAX_HEAD_BYTES => return Ok(None),
            Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(HEAD_TOO_LARGE),
            Err(_) => return Err(MALFORMED),
        };
        let mut ending = if head.version == Some(1) { Ending::Stays } else { Ending::Closes };
        let (mut size, mut is_chunked) = (None, false);
        for httparse::Header { name, value } in head.headers.iter() {
            if name.eq_ignore_ascii_case("content-length") {
                let digits = str::from_utf8(value).ok().filter(|text| !text.starts_with('+'));
                let number = digits.and_then(|text| text.parse::<usize>().ok()).ok_or(MALFORMED)?;
                if size.replace(number).is_some_and(|other| other != number) {
                    return Err(MALFORMED);
                }
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                is_chunked =
                    value.eq_ignore_ascii_case(b"chunked").then_some(true).ok_or(MALFORMED)?;
            } else if name.eq_ignore_ascii_case("connection") {
                let mut options = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
                if options.clone().any(|option| option.eq_ignore_ascii_case(b"close")) {
                    ending = Ending::Closes;
                } else if head.version == Some(0)
                    && options.any(|option| option.eq_ignore_ascii_case(b"keep-alive"))
                {
                    ending = Ending::StaysOnRequest;
                }
            }
        }
        let rest = &input[length..];
        let body = match (is_chunked, size.unwrap_or(0)) {
            (true, _) if size.is_some() => return Err(MALFORMED),
            (true, _) => join_chunks(rest)?,
            (false, size) if size > MAX_BODY_BYTES => return Err(BODY_TOO_LARGE),
            (false, size) => rest.get(..size).map(|body| (body.into(), size)),
        };
        Ok(body.map(|(body, taken)| Self {
            method: head.method.unwrap_or_default(),
            target: head.path.unwrap_or_default(),
            headers: head.headers,
            body,
            ending,
            length: length + taken,
        }))
    }

    /// The last line of the header `name`.
    pub(super) fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers
            .iter()
            .rfind(|line| line.name.eq_ignore_ascii_case(name))
            .map(|line| line.value)
    }
}

type Body<'a> = (Cow<'a, [u8]>, usize);

/// The body in the chunks that start `input`, and the bytes that they take.
fn join_chunks(input: &[u8]) -> Result<Option<Body<'static>>, Fault> {
    let (mut chunks, mut at) = (Vec::<&[u8]>::new(), 0);
    while let Status::Complete((start, size)) =
        httparse::parse_chunk_size(&input[at..]).map_err(|_| MALFORMED)?
    {
        let start = at + start;
        if size.saturating_add(start as u64) > MAX_BODY_BYTES as u64 || chunks.len() > MAX_CHUNKS {
            return Err(BODY_TOO_LARGE);
        }
        let end = start + size as usize;
        match input.get(end..end + 2) {
            Some(b"\r\n") if size == 0 => return Ok(Some((chunks.concat().into(), end + 2))),
            Some(b"\r\n") => chunks.push(&input[start..end]),
            Some(_) => return Err(MALFORMED),
            None => return Ok(None),
        }
        at = end + 2;
    }
    if input.len() > MAX_BODY_BYTES { Err(BODY_TOO_LARGE) } else { Ok(None) }
}

/// A response on its way into a connection's output: `status`, any `header`s, and then `finish`.
pub(super) struct Response<'a> {
    pub output: &'a mut Vec<u8>,
    pub ending: Ending,
    /// Whether it answers `HEAD`.
    pub omits_body: bool,
}

impl Response<'_> {
    pub(super) fn status(&mut self, status: u16) {
        let phrase = match status {
            200 => "OK",
            405 => "Method Not Allowed",
            431 => "Request Header Fields Too Large",
            other => Refusal::phrase(other),
        };
        let mut digits = NumBuffer::new();
        self.push(&["HTTP/1.1 ", status.format_into(&mut digits), " ", phrase, "\r\n"]);
    }

    #[inline]
    pub(super) fn header(&mut self, name: &str, value: &str) {
        self.push(&[name, ": ", value, "\r\n"]);
    }

    /// A header whose value is `text` without its line feeds.
    pub(super) fn header_of_lines(&mut self, name: &str, text: &str) {
        self.push(&[name, ": "]);
        text.split_terminator('\n').for_each(|line| self.push(&[line]));
        self.push(&["\r\n"]);
    }

    pub(super) fn finish(&mut self, body: &str) {
        match self.ending {
            Ending::Stays => {}
            Ending::StaysOnRequest => self.header("Connection", "keep-alive"),
            Ending::Closes => self.header("Connection", "close"),
        }
        self.header("Content-Length", body.len().format_into(&mut NumBuffer::new()));
        self.push(&["\r\n", if self.omits_body { "" } else { body }]);
    }

    /// A whole response.
    pub(super) fn send(&mut self, status: u16, content_type: &str, body: &str) {
        self.status(status);
        self.finish_as(content_type, body);
    }

    pub(super) fn finish_as(&mut self, content_type: &str, body: &str) {
        self.header("Content-Type", content_type);
        self.header("Cache-Control", "no-store");
        self.finish(body);
    }

    /// A whole response that says what was wrong with the request.
    pub(super) fn error(&mut self, status: u16, kind: &str, message: &str) {
        self.status(status);
        self.finish_error(kind, message);
    }

    pub(super) fn finish_error(&mut self, kind: &str, message: &str) {
        let body = serde_json::json!({ "error": kind, "message": message });
        self.finish_as("application/json", &format!("{body}\n"));
    }

    #[inline]
    fn push(&mut self, pieces: &[&str]) {
        pieces.iter().for_each(|piece| self.output.extend_from_slice(piece.as_bytes()));
    }
}
