//! Networks as people write them, and sets of them.

use std::net::{IpAddr, Ipv4Addr};

use bincode::{Decode, Encode};
use ipnet::IpNet;

/// Reads a network, or an address as the network of itself alone.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// A set of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Networks {
    /// First and last addresses, apart and ascending, with IPv4 mapped into IPv6.
    ranges: Vec<(u128, u128)>,
    /// Whether it holds the peers that have no address.
    unix: bool,
}

impl Networks {
    pub(crate) fn new(networks: &[IpNet], unix: bool) -> Self {
        let ipv4 = (bits(Ipv4Addr::UNSPECIFIED.into()), bits(Ipv4Addr::BROADCAST.into()));
        let mut ranges = Vec::new();
        for network in networks {
            let (first, last) = (bits(network.network()), bits(network.broadcast()));
            // As in a zone's lists, `::/0` holds no IPv4 address.
            if first < ipv4.0 && ipv4.1 <= last {
                ranges.push((first, ipv4.0 - 1));
                ranges.extend((ipv4.1 < last).then_some((ipv4.1 + 1, last)));
            } else {
                ranges.push((first, last));
            }
        }
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Self { ranges, unix }
    }

    /// Whether it holds any address of `network`.
    pub fn meets(&self, network: IpNet) -> bool {
        let next = self.ranges.partition_point(|range| range.1 < bits(network.network()));
        self.ranges.get(next).is_some_and(|range| range.0 <= bits(network.broadcast()))
    }

    /// Whether it holds `address`, where `None` is a Unix socket.
    #[inline]
    pub fn contains(&self, address: Option<IpAddr>) -> bool {
        let Some(address) = address.map(bits) else { return self.unix };
        let next = self.ranges.partition_point(|range| range.1 < address);
        self.ranges.get(next).is_some_and(|range| range.0 <= address)
    }
}

#[inline]
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
