//! The socket protocol, as `docs/protocol.md` gives it. Integers are little-endian.

mod frame;
mod item;
mod reply;

pub use frame::{Frame, FrameType, decode_frame, decode_subject, encode_frame, encode_subject};
pub use item::{Item, KeyParts, decode_item, decode_plain_item, encode_item};
pub use reply::{DECISION_BYTES, Reply, ZoneInfo, decode_decision, decode_reply, encode_decision};

use crate::{Error, ErrorKind, Result};

/// The protocol's version.
pub const VERSION: u16 = 1;
/// The first bytes that each side sends.
pub const HELLO: [u8; 4] = [b'R', b'Z', VERSION.to_le_bytes()[0], VERSION.to_le_bytes()[1]];
/// The most bytes in a request frame, after its length.
pub const MAX_FRAME_BYTES: usize = 256 << 10;

/// Checks the other side's first bytes.
pub fn check_hello(hello: [u8; 4]) -> Result<()> {
    match hello {
        HELLO => Ok(()),
        [b'R', b'Z', low, high] => Err(malformed(format!(
            "protocol version {} was offered, and this side speaks version {VERSION}",
            u16::from_le_bytes([low, high])
        ))),
        _ => Err(malformed("this is not the ratezone protocol, which starts with \"RZ\"")),
    }
}

/// An error after which the connection cannot go on.
#[cold]
pub fn malformed(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message)
}

/// Takes fields from the front of a slice. `None` means that the slice ended first.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    #[inline(always)]
    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline(always)]
    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline(always)]
    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}
