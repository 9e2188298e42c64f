//! Keys as callers give them, and the identities that zones store.

mod address;
mod fold;
mod identity;
mod naming;
mod packing;
mod role;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use identity::{Identifier, Identity, KeyKind, KeyRules, Secret};
pub use naming::{Digest, KeyName};
pub use role::{LABEL_PIECES, Role};

use crate::{Error, ErrorKind, Result};

/// The most bytes of text in a key, over all its parts.
pub const MAX_KEY_BYTES: usize = 8192;
/// The most parts in a key.
pub const MAX_KEY_PARTS: usize = 16;

/// Whose usage a call is about. Strings, bytes, integers and addresses convert with `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// Text or bytes.
    Text(&'a [u8]),
    /// An address.
    Ip(IpAddr),
    /// A number. It is the same key as its decimal text.
    Unsigned(u64),
    /// A number that may be negative. It is the same key as its decimal text.
    Signed(i64),
    /// Several parts, which never run together. A key of one part is that part.
    Parts(&'a [Key<'a>]),
    /// What one zone stores for a key, which stands for it there.
    Digest(Identity),
}

impl<'a> Key<'a> {
    /// All keys of a budget together, to peek at, grant to or reset.
    pub const TOTAL: Self = Self::Digest(Role::TOTAL);

    /// The key's parts, if their number and size are within the limits.
    #[inline]
    pub fn parts(&self) -> Result<&[Key<'a>]> {
        let parts = match self {
            Self::Parts(parts) => parts,
            one => std::slice::from_ref(one),
        };
        if parts.len() > MAX_KEY_PARTS {
            let count = parts.len();
            return Err(invalid(format!("the key has {count} parts; the most is {MAX_KEY_PARTS}")));
        }
        let mut bytes = 0;
        for part in parts {
            match part {
                Self::Text(text) => bytes += text.len(),
                Self::Parts(_) => return Err(invalid("a part of a key cannot have parts itself")),
                Self::Digest(_) if parts.len() > 1 => {
                    return Err(invalid("a digest is a whole key"));
                }
                _ => {}
            }
        }
        if bytes > MAX_KEY_BYTES {
            return Err(invalid(format!(
                "the key is too long: {bytes} bytes, and the most is {MAX_KEY_BYTES}"
            )));
        }
        Ok(parts)
    }
}

#[cold]
fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidKey, message)
}

/// A key of several parts: `key!("GET /search", token)`.
#[macro_export]
macro_rules! key {
    ($($part:expr),+ $(,)?) => {
        $crate::Key::Parts(&[$($crate::Key::from($part)),+])
    };
}

macro_rules! key_from {
    ($($type:ty => |$value:ident| $key:expr;)*) => {$(
        impl<'a> From<$type> for Key<'a> {
            #[inline(always)]
            fn from($value: $type) -> Self {
                $key
            }
        }
    )*};
}

key_from! {
    &'a str => |text| Key::Text(text.as_bytes());
    &'a String => |text| Key::Text(text.as_bytes());
    &'a [u8] => |bytes| Key::Text(bytes);
    &'a Vec<u8> => |bytes| Key::Text(bytes);
    &'a [Key<'a>] => |parts| Key::Parts(parts);
    IpAddr => |address| Key::Ip(address);
    Ipv4Addr => |address| Key::Ip(address.into());
    Ipv6Addr => |address| Key::Ip(address.into());
    SocketAddr => |address| Key::Ip(address.ip());
    u32 => |number| Key::Unsigned(number.into());
    u64 => |number| Key::Unsigned(number);
    usize => |number| Key::Unsigned(number as u64);
    i32 => |number| Key::Signed(number.into());
    i64 => |number| Key::Signed(number);
}

impl<'a, const N: usize> From<&'a [u8; N]> for Key<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8; N]) -> Self {
        Key::Text(bytes)
    }
}

#[cold]
fn empty() -> Error {
    invalid("the key is empty; pass the identity to count, or a fixed word for one shared limit")
}
