//! Keys as an operator reads them. A secret never appears, only its digest.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayString;

use super::address::address_in;
use super::identity::{IPV4_FORM, IPV6_FORM, PARTS_FORM};
use super::{Identifier, Identity, Key, KeyKind, Role, invalid};
use crate::Result;
use crate::suggest::quoted;

/// A key's parts with a space between them, cut short if need be. It is not escaped.
pub type KeyName = ArrayString<96>;

/// An identity as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub Identity);

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}{:016x}", self.0[0], self.0[1])
    }
}

impl std::str::FromStr for Digest {
    type Err = crate::Error;

    /// A name has a `#` in front, which may stay.
    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches('#');
        match u128::from_str_radix(digits, 16) {
            Ok(bits) if digits.len() == 32 => Ok(Self([(bits >> 64) as u64, bits as u64])),
            _ => Err(invalid(format!("{} is not a digest of 32 hexadecimal digits", quoted(text)))),
        }
    }
}

/// Takes what fits, and ends with an ellipsis if that is not all.
#[derive(Default)]
struct Cut(KeyName);

impl Write for Cut {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.0.remaining_capacity() < character.len_utf8() + '…'.len_utf8() {
                let _ = self.0.try_push('…');
                return Err(fmt::Error);
            }
            self.0.push(character);
        }
        Ok(())
    }
}

impl Cut {
    fn bytes(&mut self, bytes: &[u8]) -> fmt::Result {
        bytes.utf8_chunks().try_for_each(|chunk| {
            self.write_str(chunk.valid())?;
            self.write_str(if chunk.invalid().is_empty() { "" } else { "\u{fffd}" })
        })
    }
}

impl Identifier {
    /// The name of `key`, whose identity is given.
    pub fn name(&self, key: Key<'_>, identity: Identity) -> KeyName {
        let Some(parts) = key.parts().ok().filter(|parts| !matches!(parts, [Key::Digest(_)]))
        else {
            return self.name_of(identity);
        };
        let mut name = Cut::default();
        let _ = parts.iter().enumerate().try_for_each(|(index, &part)| {
            name.write_str(if index == 0 { "" } else { " " })?;
            match self.kind_of(index) {
                KeyKind::Secret => write!(name, "#{}", Digest(identity)),
                KeyKind::Ip => self.write_network(address_in(part).or(Err(fmt::Error))?, &mut name),
                kind => self
                    .spell(part, kind, |pieces| pieces.iter().try_for_each(|it| name.bytes(it)))
                    .or(Err(fmt::Error))?,
            }
        });
        name.0
    }

    /// The first part of `key` that is an address by its type or its kind, and not only in its
    /// spelling. A secret is none.
    pub fn first_address(&self, key: Key<'_>) -> Option<IpAddr> {
        let mut parts = key.parts().ok()?.iter().enumerate();
        parts.find_map(|(index, &part)| match (self.kind_of(index), part) {
            (KeyKind::Secret, _) => None,
            (_, Key::Ip(_)) | (KeyKind::Ip, Key::Text(_)) => address_in(part).ok(),
            _ => None,
        })
    }

    /// The name of a key that is stored whole, and else its digest.
    pub fn name_of(&self, identity: Identity) -> KeyName {
        let (mut name, top) = (Cut::default(), identity[1] >> 56);
        let bytes = identity.map(u64::to_le_bytes);
        let mut bytes = &bytes.as_flattened()[..top as usize % 16];
        let _ = match (top, address_of(identity)) {
            (_, Some(address)) => self.write_network(address, &mut name),
            _ if identity == Role::TOTAL => name.write_str("(total)"),
            (..PARTS_FORM, _) => name.bytes(bytes),
            (PARTS_FORM..32, _) => (0..).try_for_each(|index| {
                let length = bytes.split_off_first().ok_or(fmt::Error)?;
                let part = bytes.split_off(..usize::from(*length)).ok_or(fmt::Error)?;
                name.write_str(if index == 0 { "" } else { " " })?;
                match (self.kind_of(index), <[u8; 4]>::try_from(part)) {
                    (KeyKind::Ip, Ok(octets)) => self.write_network(octets.into(), &mut name),
                    _ => name.bytes(part),
                }
            }),
            _ => write!(name, "#{}", Digest(identity)),
        };
        name.0
    }

    fn write_network(&self, address: IpAddr, name: &mut Cut) -> fmt::Result {
        match (self.network(address), self.prefix(address)) {
            (network @ IpAddr::V4(_), 32) | (network, 128) => write!(name, "{network}"),
            (network, prefix) => write!(name, "{network}/{prefix}"),
        }
    }
}

/// The network that `identity` is, if it is one and is stored whole.
pub(super) fn address_of([low, high]: Identity) -> Option<IpAddr> {
    match high >> 56 {
        IPV4_FORM => Some(Ipv4Addr::from_bits(low as u32).into()),
        IPV6_FORM => {
            Some(Ipv6Addr::from_bits(u128::from(high) << 72 | u128::from(low) << 8).into())
        }
        _ => None,
    }
}
