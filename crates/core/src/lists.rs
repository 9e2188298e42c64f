//! The keys and networks that a zone exempts, blocks or puts in a tier.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::key::Identity;
use crate::ranges::RangeMap;

/// What the configuration says of a key. Where one key is listed twice, the greater wins.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode,
)]
pub enum Listing {
    /// Nothing.
    #[default]
    Unlisted,
    /// It has the tier at this index.
    Tier(u16),
    /// It always passes.
    Exempt,
    /// It never passes.
    Block,
}

impl Listing {
    fn code(self) -> u16 {
        match self {
            Self::Unlisted => 0,
            Self::Exempt => 1,
            Self::Block => 2,
            Self::Tier(index) => index.saturating_add(3),
        }
    }

    #[inline(always)]
    fn of_code(code: u16) -> Self {
        [Self::Unlisted, Self::Exempt, Self::Block]
            .get(usize::from(code))
            .copied()
            .unwrap_or(Self::Tier(code.wrapping_sub(3)))
    }

    /// This listing of something specific, inside the `wider` listing of a network around it.
    /// The specific one wins, except that a tier does not lift an exemption or a block.
    #[inline]
    fn within(self, wider: Self) -> Self {
        match (self, wider) {
            (Self::Unlisted, _) | (Self::Tier(_), Self::Exempt | Self::Block) => wider,
            _ => self,
        }
    }
}

/// A zone's lists as they are published: no key in the clear, and no overlaps.
#[derive(Clone, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct Listings {
    keys: Vec<(Identity, Listing)>,
    /// Where each listing starts to apply, in ascending order.
    ipv4: Vec<(u128, Listing)>,
    ipv6: Vec<(u128, Listing)>,
}

impl Listings {
    pub(crate) fn new(mut keys: Vec<(Identity, Listing)>, networks: &[(IpNet, Listing)]) -> Self {
        keys.sort_unstable();
        let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
        for &(network, listing) in networks {
            // Keys are canonical, so a network of IPv4-mapped addresses means the IPv4 ones.
            match (network.network().to_canonical(), network.broadcast().to_canonical()) {
                (IpAddr::V4(first), IpAddr::V4(last)) => {
                    ipv4.push((first.to_bits().into(), last.to_bits().into(), listing));
                }
                _ => ipv6.push((bits(network.network()), bits(network.broadcast()), listing)),
            }
        }
        Self { keys, ipv4: flatten(ipv4), ipv6: flatten(ipv6) }
    }
}

#[inline]
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Turns networks, which nest or lie apart, into the points at which the listing changes.
fn flatten(mut networks: Vec<(u128, u128, Listing)>) -> Vec<(u128, Listing)> {
    type Open = Vec<(u128, Listing)>;
    let innermost = |open: &Open| open.last().map_or(Listing::Unlisted, |network| network.1);
    let close_before = |point: u128, open: &mut Open, changes: &mut Open| {
        while let Some((last, _)) = open.pop_if(|network| network.0 < point) {
            changes.push((last + 1, innermost(open)));
        }
    };
    networks.sort_unstable_by_key(|&(first, last, listing)| (first, !last, listing));
    let (mut open, mut changes) = (Open::new(), Vec::new());
    for (first, last, listing) in networks {
        close_before(first, &mut open, &mut changes);
        let listing = listing.within(innermost(&open));
        open.push((last, listing));
        changes.push((first, listing));
    }
    close_before(u128::MAX, &mut open, &mut changes);
    changes
}

/// A zone's lists, indexed.
pub(crate) struct Lists {
    keys: foldhash::HashMap<Identity, Listing>,
    ipv4: RangeMap,
    ipv6: RangeMap,
}

impl Lists {
    /// `None` if nothing is listed.
    pub(crate) fn new(listings: &Listings) -> Option<Box<Self>> {
        let index = |ranges: &[(u128, Listing)]| {
            RangeMap::new(ranges.iter().map(|(start, listing)| (*start, listing.code())))
        };
        (*listings != Listings::default()).then(|| {
            Box::new(Self {
                keys: listings.keys.iter().copied().collect(),
                ipv4: index(&listings.ipv4),
                ipv6: index(&listings.ipv6),
            })
        })
    }

    #[inline(always)]
    pub(crate) fn find(&self, identity: Identity, address: Option<IpAddr>) -> Listing {
        let network = match address {
            None => Listing::Unlisted,
            Some(IpAddr::V4(address)) => Listing::of_code(self.ipv4.get(address.to_bits().into())),
            Some(IpAddr::V6(address)) => Listing::of_code(self.ipv6.get(address.to_bits())),
        };
        if self.keys.is_empty() { network } else { self.find_key(identity).within(network) }
    }

    #[inline(never)]
    fn find_key(&self, identity: Identity) -> Listing {
        self.keys.get(&identity).copied().unwrap_or_default()
    }
}
