//! A proxy's question about a request that it holds.
//!
//! Each proxy adds its own peer to `X-Forwarded-For`. That last entry is taken off again and stands
//! for the peer, so `trusted_proxies` means here just what it means to the middleware.

use std::fmt::NumBuffer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;
use ratezone::http::{Header, Peer, Request, Rules, Verdict};

use super::message::{MAX_HEADERS, Message, Response};
use super::routes::{Exchange, Served};
use crate::server::log;

const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Proxy {
    Nginx,
    Caddy,
    Traefik,
    Envoy,
}

pub(super) fn nginx(exchange: &mut Exchange<'_>) -> Served {
    answer(exchange, Proxy::Nginx)
}

pub(super) fn caddy(exchange: &mut Exchange<'_>) -> Served {
    answer(exchange, Proxy::Caddy)
}

pub(super) fn traefik(exchange: &mut Exchange<'_>) -> Served {
    answer(exchange, Proxy::Traefik)
}

pub(super) fn envoy(exchange: &mut Exchange<'_>) -> Served {
    answer(exchange, Proxy::Envoy)
}

fn answer(exchange: &mut Exchange<'_>, proxy: Proxy) -> Served {
    let rules = exchange.context.gate.rules();
    let mut headers = ArrayVec::new();
    let request = match original(exchange.request, exchange.rest, proxy, &rules, &mut headers) {
        Ok(request) => request,
        Err(missing) => return incomplete(&mut exchange.response, proxy, missing),
    };
    let verdict = match exchange.may_block {
        true => Some(rules.check(&request)),
        false => rules.try_check(&request),
    };
    let Some(mut verdict) = verdict else { return Served::WouldBlock };
    if let Some(warning) = verdict.take_warning() {
        log::warning(warning);
    }
    let response = &mut exchange.response;
    if let Some(status) = verdict.status() {
        let accept = exchange.request.header("accept").unwrap_or_default();
        refuse(response, proxy, &verdict, status, accept);
        return Served::Now;
    }
    response.status(200);
    verdict.headers(200, |name, value| response.header(name.as_str(), value));
    response.finish("");
    if verdict.delay().is_zero() { Served::Now } else { Served::Delayed(verdict.into()) }
}

/// The request that `message` asks about, or the name of the header that it lacks.
fn original<'a, 'h>(
    message: &Message<'a>,
    rest: &'a str,
    proxy: Proxy,
    rules: &Rules,
    headers: &'h mut ArrayVec<Header<'a>, MAX_HEADERS>,
) -> Result<Request<'h>, &'static str> {
    let required = |name| message.header(name).ok_or(name);
    let (method, target, host) = match proxy {
        Proxy::Envoy => (message.method.as_bytes(), rest.as_bytes(), message.header("host")),
        _ => (
            required("X-Forwarded-Method")?,
            required("X-Forwarded-Uri")?,
            message.header("x-forwarded-host"),
        ),
    };
    let lines = message.headers;
    let last = lines.iter().rposition(|line| line.name.eq_ignore_ascii_case(FORWARDED_FOR));
    let last = last.ok_or("X-Forwarded-For")?;
    let mut entries = lines[last].value.rsplitn(2, |&byte| byte == b',');
    let peer = Peer::parse(entries.next().unwrap_or_default().trim_ascii());

    // The other two would pass on a header of this name that the client had made up.
    let tells_size = matches!(proxy, Proxy::Nginx | Proxy::Caddy);
    for (index, line) in lines.iter().enumerate() {
        let is = |name| line.name.eq_ignore_ascii_case(name);
        let header: Option<Header<'a>> = if index == last {
            entries.next().map(|earlier| (FORWARDED_FOR.as_bytes(), earlier))
        } else if is("x-forwarded-content-length") && tells_size {
            Some((b"content-length", line.value))
        } else if is("host") {
            host.map(|host| (line.name.as_bytes(), host))
        } else {
            (!is("content-length")).then_some((line.name.as_bytes(), line.value))
        };
        headers.extend(header.filter(|header| rules.wants_header(header.0)));
    }
    let host = Some(host.unwrap_or_default());
    Ok(Request { method, target, host, peer, headers, ..Request::default() })
}

fn refuse(
    response: &mut Response<'_>,
    proxy: Proxy,
    verdict: &Verdict,
    status: u16,
    accept: &[u8],
) {
    // Envoy takes a 5xx for a failure of the check, and may then let the request through.
    let status = if proxy == Proxy::Envoy && status >= 500 { 429 } else { status };
    let (content_type, body) = verdict.refusal_body(status, accept);
    response.status(if proxy == Proxy::Nginx { 403 } else { status });
    verdict.headers(status, |name, value| response.header(name.as_str(), value));
    match proxy {
        Proxy::Nginx => finish_for_nginx(response, status, content_type, &body),
        _ => response.finish_as(content_type, &body),
    }
}

/// `auth_request` takes only 401 and 403 for a refusal, and reads no body, so the real status and
/// the body travel as headers.
pub(super) fn refuse_for_nginx(response: &mut Response<'_>, status: u16, kind: &str, body: &str) {
    response.status(403);
    finish_for_nginx(response, status, kind, body);
}

fn finish_for_nginx(response: &mut Response<'_>, status: u16, content_type: &str, body: &str) {
    response.header("Ratezone-Status", status.format_into(&mut NumBuffer::new()));
    response.header("Ratezone-Type", content_type);
    response.header_of_lines("Ratezone-Body", body);
    response.finish("");
}

/// A proxy that is set up wrongly gets refusals, which are noticed, and not passes, which are not.
#[cold]
fn incomplete(response: &mut Response<'_>, proxy: Proxy, missing: &str) -> Served {
    static IS_LOGGED: AtomicBool = AtomicBool::new(false);
    let message = format!("the proxy's check has no {missing}; set it up as in ratezone's sample");
    if !IS_LOGGED.swap(true, Relaxed) {
        log::warning(&message);
    }
    match proxy {
        Proxy::Nginx => refuse_for_nginx(response, 400, "text/plain", &message),
        _ => response.error(400, "protocol", &message),
    }
    Served::Now
}
