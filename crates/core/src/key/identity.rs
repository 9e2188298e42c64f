//! From a key to the 16 bytes that stand for it in a zone.
//!
//! A short key is stored whole, so it cannot collide. A long or secret one becomes a 127-bit keyed
//! SipHash digest. The top byte tells the forms apart:
//!
//! | Top byte | Form |
//! |---|---|
//! | 1 to 15 | that many bytes of text |
//! | 17 to 31 | 16 less than that many bytes of parts, each after its length |
//! | 36, 38 | an IPv4 network; an IPv6 network of up to 120 bits |
//! | 40 to 127 | not a key: see `role` |
//! | 128 and up | a digest |

use std::fmt::{NumBuffer, Write};
use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::{ArrayString, ArrayVec};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::address::{address_in, tidy_address};
use super::fold::{simply_folded, with_folded};
use super::naming::address_of;
use super::packing::{Bytes, INLINE_BYTES, digest, inline};
use super::{Key, MAX_KEY_BYTES, Role, empty, invalid};
use crate::Result;
use crate::guard::login::Source;
use crate::vocabulary::vocabulary;

/// What a zone stores for a key. It is never all zero.
pub type Identity = [u64; 2];
/// The key of a runtime directory's digests.
pub type Secret = [u64; 2];

pub(super) const PARTS_FORM: u64 = 16;
pub(super) const IPV4_FORM: u64 = 36;
pub(super) const IPV6_FORM: u64 = 38;
const SOURCE_FORM: u64 = 39;

vocabulary! {
    /// What a key, or one part of it, is.
    pub enum KeyKind ("key kind") {
        /// Bytes, compared exactly.
        Text = 0, "text";
        /// An IP address, counted by its network.
        Ip = 1, "ip";
        /// A credential, stored only as a keyed digest.
        Secret = 2, "secret";
        /// A name in which case, surrounding space and Unicode form do not count.
        Account = 3, "account";
        /// An account name in which a plus-tag does not count either.
        Email = 4, "email";
    }
}

/// A zone's settings for keys.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct KeyRules {
    /// The kind of each part. A single kind applies to any number of parts.
    pub kinds: Vec<KeyKind>,
    /// The leading bits of an IPv4 address that count.
    pub ipv4_prefix: u8,
    /// The leading bits of an IPv6 address that count.
    pub ipv6_prefix: u8,
}

impl Default for KeyRules {
    fn default() -> Self {
        Self { kinds: vec![KeyKind::Text], ipv4_prefix: 32, ipv6_prefix: 64 }
    }
}

/// Turns one zone's keys into identities.
#[derive(Clone)]
pub struct Identifier {
    /// The kind of every part, if the zone has only one.
    sole_kind: Option<KeyKind>,
    ipv4_mask: u32,
    ipv6_mask: u128,
    kinds: Vec<KeyKind>,
    secret: Secret,
}

impl Identifier {
    /// Applies `rules`, with digests keyed by `secret`.
    pub fn new(rules: &KeyRules, secret: Secret) -> Self {
        Self {
            sole_kind: rules.kinds.first().copied().filter(|_| rules.kinds.len() == 1),
            ipv4_mask: !u32::MAX.checked_shr(rules.ipv4_prefix.into()).unwrap_or(0),
            ipv6_mask: !u128::MAX.checked_shr(rules.ipv6_prefix.into()).unwrap_or(0),
            kinds: rules.kinds.clone(),
            secret,
        }
    }

    /// The identity of the keys that take a few instructions: short text, and most addresses.
    #[inline(always)]
    pub fn short_identity(&self, key: &Key<'_>) -> Option<Identity> {
        match (*key, self.sole_kind) {
            (Key::Text(text), Some(KeyKind::Text)) if (1..=INLINE_BYTES).contains(&text.len()) => {
                Some(inline(text, 0))
            }
            (Key::Ip(IpAddr::V4(address)), Some(KeyKind::Ip)) => Some(self.ipv4(address)),
            (Key::Ip(IpAddr::V6(address)), Some(KeyKind::Ip))
                if address.to_ipv4_mapped().is_none() =>
            {
                self.short_ipv6(address)
            }
            _ => None,
        }
    }

    /// The identity of `key`, if it is a valid key.
    #[inline(always)]
    pub fn identity(&self, key: &Key<'_>) -> Option<Identity> {
        let (low, high) = self.words_of(key);
        (high != 0).then_some([low, high])
    }

    /// An identity, or zeros, in two registers. Through memory it would stall the processor.
    #[inline(never)]
    fn words_of(&self, key: &Key<'_>) -> (u64, u64) {
        let number = |digits: &str| self.text(digits.as_bytes(), KeyKind::Text);
        let common = match (key, self.sole_kind) {
            (&Key::Text(text) | &Key::Parts(&[Key::Text(text)]), Some(kind))
                if text.len() <= MAX_KEY_BYTES =>
            {
                match kind {
                    KeyKind::Text | KeyKind::Secret => self.text(text, kind),
                    KeyKind::Account | KeyKind::Email => {
                        simply_folded(text, kind == KeyKind::Email, &mut [0; _])
                            .and_then(|name| self.text(name, kind))
                    }
                    KeyKind::Ip => tidy_address(text).map(|address| self.address(address)),
                }
            }
            (&Key::Unsigned(it), Some(KeyKind::Text)) => {
                number(it.format_into(&mut NumBuffer::new()))
            }
            (&Key::Signed(it), Some(KeyKind::Text)) => {
                number(it.format_into(&mut NumBuffer::new()))
            }
            _ => self.short_identity(key),
        };
        match common {
            Some([low, high]) => (low, high),
            None => self.identify(key).map_or((0, 0), |([low, high], _)| (low, high)),
        }
    }

    /// The identity of `key`, and the whole address in its first `ip` part.
    #[inline(never)]
    pub fn identify(&self, key: &Key<'_>) -> Result<(Identity, Option<IpAddr>)> {
        let parts = key.parts()?;
        match (self.sole_kind, parts) {
            (_, []) => Err(empty()),
            (_, &[Key::Digest(identity)])
                if identity[1] >> 56 != 0 && Role::of(identity) == Role::Usage =>
            {
                Ok((identity, address_of(identity)))
            }
            (_, [Key::Digest(_)]) => Err(invalid("that is not the digest of any key")),
            (Some(KeyKind::Ip), &[part]) => {
                let address = address_in(part)?;
                Ok((self.address(address), Some(address)))
            }
            (Some(kind), &[part]) => {
                let identity = self.spell(part, kind, |pieces| match pieces {
                    [whole] => self.text(whole, kind),
                    _ => Some(self.pieces(pieces, kind)),
                })?;
                Ok((identity.ok_or_else(empty)?, None))
            }
            (None, _) if parts.len() != self.kinds.len() => {
                let kinds: Vec<_> = self.kinds.iter().map(|kind| kind.as_str()).collect();
                Err(invalid(format!(
                    "the zone's keys have {} parts ({}), and this one has {}",
                    kinds.len(),
                    kinds.join(", "),
                    parts.len()
                )))
            }
            _ => self.composite(parts),
        }
    }

    /// `None` if it is empty.
    #[inline(always)]
    fn text(&self, text: &[u8], kind: KeyKind) -> Option<Identity> {
        match text.len() {
            0 => None,
            1..=INLINE_BYTES if kind != KeyKind::Secret => Some(inline(text, 0)),
            _ => Some(self.digest_of(text).into()),
        }
    }

    #[inline(never)]
    fn digest_of(&self, text: &[u8]) -> (u64, u64) {
        digest(self.hasher(0).hash(text)).into()
    }

    fn pieces(&self, pieces: &[&[u8]], kind: KeyKind) -> Identity {
        let mut bytes = Bytes::new(self.hasher(0), kind == KeyKind::Secret);
        pieces.iter().for_each(|piece| bytes.push(piece));
        bytes.finish(0)
    }

    #[inline(always)]
    fn ipv4(&self, address: Ipv4Addr) -> Identity {
        [(address.to_bits() & self.ipv4_mask).into(), IPV4_FORM << 56]
    }

    #[inline(always)]
    fn short_ipv6(&self, address: Ipv6Addr) -> Option<Identity> {
        let bits = address.to_bits() & self.ipv6_mask;
        (bits as u8 == 0).then_some([(bits >> 8) as u64, (bits >> 72) as u64 | IPV6_FORM << 56])
    }

    #[inline(always)]
    fn address(&self, address: IpAddr) -> Identity {
        match self.network(address) {
            IpAddr::V4(network) => self.ipv4(network),
            IpAddr::V6(network) => self
                .short_ipv6(network)
                .unwrap_or_else(|| digest(self.hasher(IPV6_FORM).hash(&network.octets()))),
        }
    }

    fn composite(&self, parts: &[Key<'_>]) -> Result<(Identity, Option<IpAddr>)> {
        let mut bytes = Bytes::new(self.hasher(PARTS_FORM), self.kinds.contains(&KeyKind::Secret));
        let mut first_address = None;
        for (index, part) in parts.iter().enumerate() {
            match (self.kind_of(index), part) {
                (KeyKind::Text | KeyKind::Secret, Key::Text(text)) => bytes.push_part(&[text]),
                (KeyKind::Ip, _) => {
                    let address = address_in(*part)?;
                    first_address.get_or_insert(address);
                    match self.network(address) {
                        IpAddr::V4(network) => bytes.push_part(&[&network.octets()]),
                        IpAddr::V6(network) => bytes.push_part(&[&network.octets()]),
                    }
                }
                (kind, _) => self.spell(*part, kind, |pieces| bytes.push_part(pieces))?,
            }
        }
        if bytes.has_text { Ok((bytes.finish(PARTS_FORM), first_address)) } else { Err(empty()) }
    }

    /// Calls `then` with the one spelling of a part that is not of kind `ip`, in pieces.
    pub(super) fn spell<T>(
        &self,
        part: Key<'_>,
        kind: KeyKind,
        then: impl FnOnce(&[&[u8]]) -> T,
    ) -> Result<T> {
        Ok(match part {
            Key::Text(text) if matches!(kind, KeyKind::Account | KeyKind::Email) => {
                if let Some(folded) = simply_folded(text, kind == KeyKind::Email, &mut [0; _]) {
                    return Ok(then(&[folded]));
                }
                let text = str::from_utf8(text)
                    .map_err(|_| invalid(format!("an {kind} key must be UTF-8 text")))?;
                with_folded(text, kind == KeyKind::Email, |pieces| {
                    then(&pieces.iter().map(|piece| piece.as_bytes()).collect::<ArrayVec<_, 3>>())
                })
            }
            Key::Text(text) => then(&[text]),
            Key::Unsigned(number) => then(&[number.format_into(&mut NumBuffer::new()).as_bytes()]),
            Key::Signed(number) => then(&[number.format_into(&mut NumBuffer::new()).as_bytes()]),
            Key::Ip(address) => {
                let mut text = ArrayString::<48>::new();
                write!(text, "{}", self.network(address.to_canonical())).expect("it is shorter");
                then(&[text.as_bytes()])
            }
            Key::Parts(_) | Key::Digest(_) => unreachable!("Key::parts refuses these as a part"),
        })
    }

    pub(super) fn network(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & self.ipv4_mask).into(),
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & self.ipv6_mask).into(),
        }
    }

    pub(super) fn prefix(&self, address: IpAddr) -> u32 {
        if address.is_ipv4() { self.ipv4_mask.count_ones() } else { self.ipv6_mask.count_ones() }
    }

    /// A part beyond those of the zone is treated as the most private kind.
    pub(super) fn kind_of(&self, index: usize) -> KeyKind {
        self.sole_kind.or(self.kinds.get(index).copied()).unwrap_or(KeyKind::Secret)
    }

    /// A login's network, its source, and the whole address.
    pub(crate) fn origin(
        &self,
        address: Key<'_>,
        device: Option<Key<'_>>,
    ) -> Result<(Identity, Source, IpAddr)> {
        let address = address_in(address).map_err(|error| error.at("the login's address"))?;
        let network = self.address(address);
        let hash = |pieces: &[&[u8]]| {
            let mut hasher = self.hasher(SOURCE_FORM);
            pieces.iter().for_each(|piece| hasher.write(piece));
            hasher.finish128().h1
        };
        // An empty cookie is no device, or everyone without one would share it.
        let device = device.filter(|&device| device != Key::Text(b""));
        let device = device.map(|device| self.spell(device, KeyKind::Text, hash)).transpose()?;
        let source = Source {
            address: self.hasher(SOURCE_FORM).hash(network.map(u64::to_le_bytes).as_flattened()).h2,
            device: device.map_or(0, |device| (device >> 16).max(1)),
        };
        Ok((network, source, address))
    }

    /// Each form has a key of its own, so equal bytes in two forms do not meet.
    #[inline]
    fn hasher(&self, form: u64) -> SipHasher13 {
        SipHasher13::new_with_keys(self.secret[0] ^ form, self.secret[1])
    }
}
