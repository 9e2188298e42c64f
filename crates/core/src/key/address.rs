//! Reading an IP address from one part of a key.

use std::net::{IpAddr, Ipv6Addr};

use super::{Key, empty, invalid};
use crate::Result;
use crate::suggest::quoted;

/// The address that `part` is or spells. An IPv4-mapped address is the IPv4 one.
#[inline(always)]
pub(super) fn address_in(part: Key<'_>) -> Result<IpAddr> {
    match part {
        Key::Ip(address) => Ok(address.to_canonical()),
        Key::Text(text) => tidy_address(text).map_or_else(|| untidy_address(text), Ok),
        _ => Err(invalid("the zone's keys are IP addresses, and this one is a number")),
    }
}

#[inline(always)]
pub(super) fn tidy_address(text: &[u8]) -> Option<IpAddr> {
    Some(str::from_utf8(text).ok()?.parse::<IpAddr>().ok()?.to_canonical())
}

#[cold]
fn untidy_address(text: &[u8]) -> Result<IpAddr> {
    let text = String::from_utf8_lossy(text.trim_ascii());
    if text.is_empty() {
        return Err(empty());
    }
    // Sockets report a link-local peer with its interface: `fe80::1%eth0`.
    let without_interface = || text.split_once('%')?.0.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    let address = text.parse().ok().or_else(without_interface).ok_or_else(|| {
        invalid(format!(
            "the key {} is not an IP address; write one such as 192.0.2.7 or 2001:db8::7, with no port",
            quoted(&text)
        ))
    })?;
    Ok(address.to_canonical())
}
