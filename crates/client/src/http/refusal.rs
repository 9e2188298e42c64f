//! The response to a request that is refused. Nothing of the request is repeated in it.

use std::fmt::NumBuffer;

use super::{HeaderName, Verdict};
use crate::Reason;

const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types#";

/// A whole response.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The status.
    pub status: u16,
    /// Every header, `Content-Type` and `Content-Length` included.
    pub headers: Vec<(HeaderName, String)>,
    /// The body, in ASCII.
    pub body: String,
}

impl Refusal {
    /// The reason phrase that goes with `status`.
    pub fn phrase(status: u16) -> &'static str {
        match status {
            400 => "Bad Request",
            401 => "Unauthorized",
            402 => "Payment Required",
            403 => "Forbidden",
            404 => "Not Found",
            413 => "Content Too Large",
            500 => "Internal Server Error",
            503 => "Service Unavailable",
            _ => "Too Many Requests",
        }
    }
}

impl Verdict {
    /// The status of the refusal, or `None` if the request is allowed. Where that would be 429, it
    /// is 503 if the fault is not the client's.
    #[inline]
    pub fn status(&self) -> Option<u16> {
        let decision = self.decision.as_ref().filter(|decision| !decision.allowed)?;
        Some(if self.status == 429 && is_our_fault(decision.reason) { 503 } else { self.status })
    }

    /// The response to send, or `None` if the request is allowed. `accept` is the request's
    /// `Accept` header, or empty: a browser gets a page, and the rest `application/problem+json`.
    pub fn refusal(&self, accept: &[u8]) -> Option<Refusal> {
        let status = self.status()?;
        let (content_type, body) = self.refusal_body(status, accept);
        let mut headers = Vec::with_capacity(HeaderName::ALL.len());
        headers.extend([
            (HeaderName::ContentType, content_type.to_owned()),
            (HeaderName::ContentLength, body.len().format_into(&mut NumBuffer::new()).to_owned()),
            (HeaderName::CacheControl, "no-store".to_owned()),
        ]);
        self.headers(status, |name, value| headers.push((name, value.to_owned())));
        Some(Refusal { status, headers, body })
    }

    /// The content type and the body of a [`Verdict::refusal`] with `status`.
    #[doc(hidden)]
    pub fn refusal_body(&self, status: u16, accept: &[u8]) -> (&'static str, String) {
        let (zone, reason) =
            self.decision.map_or(("", Reason::OverLimit), |it| (it.zone, it.reason));
        let (kind, title) = match reason {
            Reason::Blocked | Reason::Banned => ("abnormal-usage-detected", "Requests are blocked"),
            _ if is_our_fault(reason) => ("temporary-reduced-capacity", "The service is busy"),
            _ => ("quota-exceeded", "Too many requests"),
        };
        let (mut wait, mut code) = (NumBuffer::new(), NumBuffer::new());
        let detail: &[&str] = match (self.retry_after(), reason) {
            (Some(1), _) => &["Try again in 1 second."],
            (Some(seconds), _) => &["Try again in ", seconds.format_into(&mut wait), " seconds."],
            (None, Reason::NeverFits) => &["The request is larger than the limit allows."],
            (None, _) => &["Waiting will not help."],
        };
        // A flood of refusals is the busiest that a server gets, and `format!` is slow.
        let mut body = String::with_capacity(256);
        let mut add = |pieces: &[&str]| pieces.iter().for_each(|piece| body.push_str(piece));
        if wants_page(accept) {
            add(&["<!doctype html>\n<html lang=\"en\">"]);
            add(&[r#"<meta name="viewport" content="width=device-width">"#]);
            add(&["<title>", title, "</title>\n<h1>", title, "</h1>\n<p>"]);
            add(detail);
            add(&["</p></html>\n"]);
            return ("text/html; charset=utf-8", body);
        }
        add(&[r#"{"type":""#, PROBLEM_TYPES, kind, r#"","title":""#, title]);
        add(&[r#"","status":"#, status.format_into(&mut code), r#","detail":""#]);
        add(detail);
        add(&[r#"","violated-policies":[""#, zone, "\"]}\n"]);
        ("application/problem+json", body)
    }
}

fn is_our_fault(reason: Reason) -> bool {
    matches!(reason, Reason::Degraded | Reason::ZoneFull)
}

/// A browser that is opening a page lists HTML first.
fn wants_page(accept: &[u8]) -> bool {
    let first = accept.split(|&byte| byte == b',' || byte == b';').next().unwrap_or_default();
    first.trim_ascii().eq_ignore_ascii_case(b"text/html")
}
