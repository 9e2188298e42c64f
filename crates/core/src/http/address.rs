//! The client's address. A forwarding header is believed only from a trusted peer, and is read from
//! the right, since all that stands to the left of the proxies' own entries is the client's word.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bincode::{Decode, Encode};

use super::fields::{split_pair, unquoted};
use super::{Networks, Peer, Request};

/// It is still there when a proxy behind the CDN has replaced the other forwarding headers.
const CDN_HEADER: &str = "cf-connecting-ip";
/// The headers by which a proxy gives itself away.
pub const FORWARDING_HEADERS: [&str; 4] = ["x-forwarded-for", "forwarded", "x-real-ip", CDN_HEADER];

/// Whose word on the client's address is believed.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Proxies {
    /// `trusted_proxies`.
    pub trusted: Networks,
    /// The forwarding header, in lower case.
    pub header: String,
    /// The most entries of the header to step through.
    pub max_hops: u32,
}

impl Default for Proxies {
    fn default() -> Self {
        Self { trusted: Networks::default(), header: FORWARDING_HEADERS[0].into(), max_hops: 64 }
    }
}

/// Who sent a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client {
    /// The address, or `None` on a Unix socket when no trusted proxy gave one.
    pub address: Option<IpAddr>,
    /// Whether the address stands for many users, and so must not be banned.
    pub is_proxy: bool,
    /// What suggests that the address is not the real client's.
    pub misconfigured: Option<Misconfigured>,
}

/// A sign that all users of a proxy share one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Misconfigured {
    /// This address forwards for others, and is not trusted.
    UntrustedProxy(IpAddr),
    /// Requests come on a Unix socket, which is not trusted.
    UntrustedSocket,
    /// A trusted proxy sends this header, and not the configured one.
    OtherHeader(&'static str),
    /// A trusted proxy gives no address.
    NoAddress,
}

impl Client {
    /// The address to count. Requests with none share `0.0.0.0`.
    #[inline]
    pub fn counted_address(&self) -> IpAddr {
        self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }
}

impl Proxies {
    /// Who sent `request`.
    #[inline]
    pub fn client(&self, request: &Request<'_>) -> Client {
        let mut address = match request.peer {
            Peer::Ip(address) => Some(address.to_canonical()),
            Peer::Unix => None,
        };
        if !self.trusted.contains(address) {
            return self.direct(request, address);
        }
        let mut hops = hops(request, &self.header);
        let mut steps = 0;
        while let Some(Some(hop)) = hops.next() {
            (address, steps) = (Some(hop), steps + 1);
            if !self.trusted.contains(address) {
                let forwards =
                    steps < self.max_hops && hops.next().flatten().is_some_and(|next| next != hop);
                return untrusted(hop, forwards || names_another(request, CDN_HEADER, address));
            } else if steps == self.max_hops {
                break;
            }
        }
        let other =
            || FORWARDING_HEADERS.into_iter().find(|name| names_another(request, name, address));
        let misconfigured = (steps == 0)
            .then(|| other().map_or(Misconfigured::NoAddress, Misconfigured::OtherHeader));
        Client { address, is_proxy: true, misconfigured }
    }

    #[inline]
    fn direct(&self, request: &Request<'_>, peer: Option<IpAddr>) -> Client {
        let Some(address) = peer else {
            let misconfigured = Some(Misconfigured::UntrustedSocket);
            return Client { address: None, is_proxy: true, misconfigured };
        };
        let mut names = FORWARDING_HEADERS.into_iter().chain([self.header.as_str()]);
        let forwards =
            !request.headers.is_empty() && names.any(|name| names_another(request, name, peer));
        untrusted(address, forwards)
    }
}

/// Anyone can send a forwarding header, so it spares no address a ban.
#[inline]
fn untrusted(address: IpAddr, forwards: bool) -> Client {
    Client {
        address: Some(address),
        is_proxy: false,
        misconfigured: forwards.then_some(Misconfigured::UntrustedProxy(address)),
    }
}

/// Whether the header's last entry is an address other than `peer`. It is `peer` where the server
/// has already applied the header, as uvicorn does.
#[inline]
fn names_another(request: &Request<'_>, name: &str, peer: Option<IpAddr>) -> bool {
    hops(request, name).next().flatten().is_some_and(|last| Some(last) != peer)
}

impl Misconfigured {
    /// Whether any client on the internet could have made it appear.
    pub fn may_be_forged(&self) -> bool {
        matches!(self, Self::UntrustedProxy(address) if !is_local(*address))
    }
}

fn is_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            address.is_private() || address.is_loopback() || address.is_link_local()
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

/// The entries of the header `name`, last first. One that is no address is `None`.
#[inline]
fn hops(request: &Request<'_>, name: &str) -> impl Iterator<Item = Option<IpAddr>> {
    let is_forwarded = name == "forwarded";
    let entries = request.header(name).rev().flat_map(move |line| {
        let mut quoted = false;
        let mut rest = Some(line);
        std::iter::from_fn(move || match is_forwarded {
            true => take_last(&mut rest, |text, at| is_separator(text, at, b',', &mut quoted)),
            false => take_last(&mut rest, |text, at| matches!(text[at], b',' | b' ' | b'\t')),
        })
    });
    let entries = entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty());
    entries.map(move |entry| parse_node(if is_forwarded { forwarded_for(entry)? } else { entry }))
}

/// Takes off `rest` what follows its last separator.
#[inline]
fn take_last<'a>(
    rest: &mut Option<&'a [u8]>,
    mut separates: impl FnMut(&[u8], usize) -> bool,
) -> Option<&'a [u8]> {
    let text = rest.take()?;
    let at = (0..text.len()).rev().find(|&at| separates(text, at));
    *rest = at.map(|at| &text[..at]);
    Some(&text[at.map_or(0, |at| at + 1)..])
}

/// Quotes are paired from the right, so one that the client left open hides no proxy's entry.
fn is_separator(text: &[u8], at: usize, separator: u8, quoted: &mut bool) -> bool {
    if text[at] == b'"' {
        let backslashes = text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        *quoted ^= backslashes % 2 == 0;
    }
    text[at] == separator && !*quoted
}

/// The `for` of one element of RFC 7239's `Forwarded`.
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    let (mut rest, mut quoted) = (Some(element), false);
    let pairs = std::iter::from_fn(|| {
        take_last(&mut rest, |text, at| is_separator(text, at, b';', &mut quoted))
    });
    let mut pairs = pairs.filter_map(split_pair);
    let pair = pairs.find(|pair| pair.0.trim_ascii().eq_ignore_ascii_case(b"for"))?;
    Some(unquoted(pair.1.trim_ascii()))
}

/// An address, with or without brackets, a port or an interface.
#[inline]
pub(super) fn parse_node(text: &[u8]) -> Option<IpAddr> {
    match parse_ipv4(text) {
        Some((address, [])) => Some(address.into()),
        Some((address, [b':', ..])) => Some(address.into()),
        _ => parse_ipv6(text),
    }
}

/// The address that `text` starts with, and the rest. It is several times as fast as `str::parse`.
#[inline]
fn parse_ipv4(mut text: &[u8]) -> Option<(Ipv4Addr, &[u8])> {
    let mut bits = 0;
    for octet in 0..4 {
        if octet > 0 {
            text = text.strip_prefix(b".")?;
        }
        let digit = |byte: &u8| u32::from(byte - b'0');
        let (number, rest) = match text {
            [a @ b'1'..=b'2', b @ b'0'..=b'9', c @ b'0'..=b'9', rest @ ..] => {
                (digit(a) * 100 + digit(b) * 10 + digit(c), rest)
            }
            [a @ b'1'..=b'9', b @ b'0'..=b'9', rest @ ..] => (digit(a) * 10 + digit(b), rest),
            [a @ b'0'..=b'9', rest @ ..] => (digit(a), rest),
            _ => return None,
        };
        (bits, text) = (bits << 8 | u32::from(u8::try_from(number).ok()?), rest);
    }
    Some((Ipv4Addr::from_bits(bits), text))
}

fn parse_ipv6(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?.0,
        None => text,
    };
    let address: Ipv6Addr = bare.split('%').next()?.parse().ok()?;
    Some(address.to_canonical())
}

impl std::fmt::Display for Misconfigured {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::UntrustedProxy(address) if is_local(*address) => write!(
                formatter,
                "{address} forwards requests for others and is not trusted, so all its users \
                 share one limit; if it is your proxy, add it: trusted_proxies = [\"{address}\"]"
            ),
            Self::UntrustedProxy(address) => write!(
                formatter,
                "{address} says that it forwards requests for others, and is not trusted; if it is \
                 your CDN or load balancer, all its users share one limit until you add its \
                 ranges: trusted_proxies = [\"{address}\"]. If it is not yours, do nothing"
            ),
            Self::UntrustedSocket => formatter.write_str(
                "requests arrive with no peer address, as on a Unix socket, so all users share one \
                 limit; trust the proxy in front with trusted_proxies = [\"unix\"]",
            ),
            Self::OtherHeader(name) => write!(
                formatter,
                "a trusted proxy names the client in {name} and not in the configured header, so \
                 all its users share one limit; if the proxy sets that header itself, write \
                 http.client_header = \"{name}\""
            ),
            Self::NoAddress => formatter.write_str(
                "the proxy in front names no client, so all users share one limit; have it send \
                 X-Forwarded-For, or the header that http.client_header names. If the request was \
                 the proxy's own, such as a health check, do nothing",
            ),
        }
    }
}
