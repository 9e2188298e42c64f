//! Sets of client addresses, and the `geo` blocks that define them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use crate::notes::{Notes, brief};
use crate::syntax::Directive;

/// The first and last address, as IPv6. IPv4 stands at its mapped addresses.
type Span = (u128, u128);

const IPV4: Span = (0xffff << 32, (0xffff << 32) + u32::MAX as u128);

/// Sorted spans that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Addresses(Vec<Span>);

impl Addresses {
    fn of(mut spans: Vec<Span>) -> Self {
        // This sort merges runs that are in order already.
        spans.sort();
        spans.dedup_by(|next, last| {
            let touches = next.0 <= last.1.saturating_add(1);
            last.1 = if touches { last.1.max(next.1) } else { last.1 };
            touches
        });
        Self(spans)
    }

    pub fn in_networks(networks: impl IntoIterator<Item = IpNet>) -> Self {
        Self::of(networks.into_iter().map(ends).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::of(sets.into_iter().flat_map(|set| &set.0).copied().collect())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (few, many) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        Self(few.0.iter().flat_map(|&span| many.within(span)).collect())
    }

    fn within(&self, (first, last): Span) -> impl Iterator<Item = Span> {
        let from = self.0[self.0.partition_point(|span| span.1 < first)..].iter();
        from.take_while(move |span| span.0 <= last)
            .map(move |span| (span.0.max(first), span.1.min(last)))
    }

    /// The fewest networks that hold exactly these addresses.
    pub fn networks(&self) -> Vec<String> {
        let four = self.within(IPV4).map(|(first, last)| {
            IpSubnets::from(Ipv4Subnets::new((first as u32).into(), (last as u32).into(), 0))
        });
        let six = self.within((0, IPV4.0 - 1)).chain(self.within((IPV4.1 + 1, u128::MAX)));
        let six = six.map(|(first, last)| Ipv6Subnets::new(first.into(), last.into(), 0).into());
        four.chain(six).flatten().map(show).collect()
    }
}

fn show(network: IpNet) -> String {
    match network.prefix_len() == network.max_prefix_len() {
        true => network.addr().to_string(),
        false => network.to_string(),
    }
}

/// An address or a network. As in nginx, bits beyond the prefix mean nothing.
pub(crate) fn network(text: &str) -> Option<IpNet> {
    ratezone_core::http::parse_network(text).as_ref().map(IpNet::trunc)
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

fn ends(network: IpNet) -> Span {
    (number(network.network()), number(network.broadcast()))
}

fn span(text: &str) -> Option<Span> {
    match text.split_once('-') {
        Some((first, last)) => Some((number(first.parse().ok()?), number(last.parse().ok()?)))
            .filter(|span| span.0 <= span.1),
        None => network(text).map(ends),
    }
}

/// The values of a `geo` block.
pub(crate) struct Geo<'a> {
    pub default: &'a str,
    /// Each other value, with the addresses that get it.
    pub values: Vec<(&'a str, Addresses)>,
}

impl<'a> Geo<'a> {
    pub fn read(block: &'a Directive, notes: &mut Notes) -> Self {
        let (mut default, mut ranges) = ("", false);
        let mut entries = BTreeMap::<Span, (usize, &str)>::new();
        for (order, entry) in block.children().iter().enumerate() {
            match (entry.name().as_str(), entry.arguments()) {
                ("ranges", []) => ranges = true,
                ("volatile" | "proxy_recursive", []) => {}
                ("default", [value]) => default = value,
                ("proxy", _) => notes.skipped(
                    &entry.place,
                    "ratezone has one client address for all purposes; add this to trusted_proxies",
                ),
                ("delete", [text]) if span(text).is_some() => {
                    span(text).and_then(|span| entries.remove(&span));
                }
                (text, arguments) => match (span(text), arguments) {
                    (Some(span), [value]) => drop(entries.insert(span, (order, value))),
                    _ => notes.skipped(
                        &entry.place,
                        format!(
                            "\"{}\" is not a network and its value",
                            brief(&entry.words.join(" "))
                        ),
                    ),
                },
            }
        }
        // `::/0` does not hold IPv4 addresses. Of ranges the later wins, of networks the narrower.
        if !ranges {
            entries.entry(IPV4).or_insert((0, default));
        }
        let rank = |span: Span, order| if ranges { order as u128 } else { !(span.1 - span.0) };
        let mut edges = Vec::with_capacity(2 * entries.len());
        for (&span, &(order, value)) in &entries {
            edges.push((span.0, Some(value), rank(span, order)));
            edges.extend(span.1.checked_add(1).map(|after| (after, None, rank(span, order))));
        }
        edges.sort_unstable();
        let (mut open, mut spans) = (BTreeMap::new(), BTreeMap::<&str, Vec<Span>>::new());
        for (index, &(at, value, rank)) in edges.iter().enumerate() {
            match value {
                Some(value) => open.insert(rank, value),
                None => open.remove(&rank),
            };
            let next = edges.get(index + 1).map(|edge| edge.0);
            if let Some((_, &value)) = open.last_key_value()
                && next != Some(at)
                && value != default
            {
                spans.entry(value).or_default().push((at, next.map_or(u128::MAX, |next| next - 1)));
            }
        }
        let values = spans.into_iter().map(|(value, spans)| (value, Addresses::of(spans)));
        Self { default, values: values.collect() }
    }
}
