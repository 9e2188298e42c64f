//! `exempt`, `block` and tiers by key or network, against a scan of every entry.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::sample::select;
use ratezone_core::{Call, Key, Op, Policy, Reason, key};

use crate::support::{seeded, zone};

/// In the order in which they win a tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Unlisted,
    Silver,
    Gold,
    Exempt,
    Block,
}
use Status::{Block, Exempt, Gold, Silver, Unlisted};

/// The zone's limit is 1, silver's is 2 and gold's is 3.
fn zone_with(settings: &str, list: impl Fn(Status) -> String) -> Policy {
    let text = format!(
        "{settings}\nrate = '1/s'\nexempt_file = 'e'\nblock_file = 'b'\n\
         tiers.silver = {{ rate = '2/s', keys_file = 's' }}\n\
         tiers.gold = {{ rate = '3/s', keys_file = 'g' }}"
    );
    zone(
        &text,
        &[("e", &list(Exempt)), ("b", &list(Block)), ("s", &list(Silver)), ("g", &list(Gold))],
    )
}

fn status<'a>(zone: &Policy, key: impl Into<Key<'a>>) -> Status {
    let plan = zone.plan(&key.into(), &Call::new(), None).unwrap();
    match plan.ruling(Op::Check).map(|verdict| verdict.reason) {
        Some(Reason::Exempt) => Exempt,
        Some(Reason::Blocked) => Block,
        _ => [Unlisted, Silver, Gold][plan.limit.limit() as usize - 1],
    }
}

/// Bits are at the top of the word, for IPv4 too.
#[derive(Clone, Copy, Debug)]
struct Network {
    is_ipv4: bool,
    bits: u128,
    length: u32,
    status: Status,
}

fn address(is_ipv4: bool, bits: u128) -> IpAddr {
    match is_ipv4 {
        true => Ipv4Addr::from_bits((bits >> 96) as u32).into(),
        false => Ipv6Addr::from_bits(bits).into(),
    }
}

impl Network {
    fn host_bits(&self) -> u128 {
        u128::MAX.checked_shr(self.length).unwrap_or(0)
    }

    /// Its first and last address, and their neighbours outside.
    fn edges(&self) -> [u128; 4] {
        let (first, last) = (self.bits & !self.host_bits(), self.bits | self.host_bits());
        [first.wrapping_sub(1), first, last, last.wrapping_add(1)]
    }
}

/// The narrowest exemption or block decides, or else the narrowest tier.
fn scan(networks: &[Network], is_ipv4: bool, bits: u128) -> Status {
    let around = networks.iter().filter(|network| {
        network.is_ipv4 == is_ipv4 && (network.bits ^ bits) & !network.host_bits() == 0
    });
    around
        .map(|network| (network.status >= Exempt, network.length, network.status))
        .max()
        .map_or(Unlisted, |best| best.2)
}

fn assert_matches_scan(networks: &[Network], probes: impl Iterator<Item = Network>) {
    let zone = zone_with("key = 'ip'", |status| {
        let listed = networks.iter().filter(|network| network.status == status);
        listed.map(|net| format!("{}/{}\n", address(net.is_ipv4, net.bits), net.length)).collect()
    });
    for probe in probes {
        for bits in probe.edges().into_iter().chain([0, probe.bits, u128::MAX]) {
            let key = address(probe.is_ipv4, bits);
            if key == key.to_canonical() {
                assert_eq!(status(&zone, key), scan(networks, probe.is_ipv4, bits), "{key}");
            }
        }
    }
}

/// Networks that cluster at every scale around a few points, among them both ends of the space.
fn network() -> impl Strategy<Value = Network> {
    let centre = select(&[0, u128::MAX, 0x2001_0db8 << 96, 1 << 127]);
    let place = (any::<bool>(), centre, any::<u128>(), 0..=128u32, 0..12u32);
    (place, select(&[Silver, Gold, Exempt, Block])).prop_map(
        |((is_ipv4, centre, noise, shared, more), status)| {
            let (shared, most) = if is_ipv4 { (shared / 4, 32) } else { (shared, 128) };
            let bits = centre ^ noise.checked_shr(shared).unwrap_or(0);
            Network { is_ipv4, bits, length: (shared + more).min(most), status }
        },
    )
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn nested_and_clustered_networks_match_a_scan(
        networks in prop_oneof![prop::collection::vec(network(), 1..8), prop::collection::vec(network(), 8..200)],
    ) {
        assert_matches_scan(&networks, networks.iter().copied());
    }
}

#[test]
fn a_list_of_100_000_networks_matches_a_scan() {
    let networks: Vec<_> = (0..100_000u32)
        .map(|index| {
            let noise = u128::from(index).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
            let (is_ipv4, status) = (index % 2 == 0, [Gold, Exempt, Block][index as usize % 3]);
            match is_ipv4 {
                true => Network { is_ipv4, bits: noise, length: 16 + index % 17, status },
                false => Network {
                    is_ipv4,
                    bits: 0x2001_0db8 << 96 | noise >> 32,
                    length: 48 + index % 81,
                    status,
                },
            }
        })
        .collect();
    assert_matches_scan(&networks, networks.iter().copied().step_by(1999));
}

#[test]
fn a_list_sees_the_whole_address_whatever_prefix_is_counted() {
    let zone =
        zone("rate = '1/s'\nkey = 'ip'\nipv4_prefix = 8\nblock = ['10.0.0.1', '2001:db8::1']", &[]);
    let found =
        ["10.0.0.1", "10.0.0.2", "2001:db8::1", "2001:db8::2"].map(|key| status(&zone, key));
    assert_eq!(found, [Block, Unlisted, Block, Unlisted]);
}

#[test]
fn a_mapped_network_is_the_ipv4_one_and_no_ipv6_network_holds_ipv4() {
    let zone =
        zone("rate = '1/s'\nkey = 'ip'\nexempt = '::/0'\nblock = '::ffff:10.0.0.0/104'", &[]);
    let found = ["10.1.1.1", "::ffff:10.1.1.1", "11.0.0.0", "::1"].map(|key| status(&zone, key));
    assert_eq!(found, [Block, Block, Unlisted, Exempt]);
}

#[test]
fn a_key_in_several_lists_is_blocked_before_it_is_exempt_before_it_has_a_tier() {
    let zone = zone_with("", |status| {
        match status {
            Block => "a",
            Exempt => "a\nb",
            Gold => "a\nb\nc",
            _ => "a\nb\nc\nd",
        }
        .to_owned()
    });
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|key| status(&zone, key)),
        [Block, Exempt, Gold, Silver, Unlisted]
    );
}

#[test]
fn listed_keys_are_read_as_the_zone_reads_keys() {
    let listed = |settings: &str, key: Key<'_>| {
        status(&zone(&format!("rate = '1/s'\n{settings}"), &[]), key) == Block
    };
    assert!(listed("key = 'email'\nblock = ['Ann+x@example.com']", "ann+y@EXAMPLE.com".into()));
    assert!(listed("key = 'secret'\nblock = ['sk-1']", "sk-1".into()));
    assert!(!listed("block = ['Ann']", "ann".into()));
    assert!(listed("block = [42]", 42.into()));
    assert!(listed("block = [['GET', 'ann']]", key!("GET", "ann")));
    assert!(!listed("block = [['GET', 'ann']]", "ann".into()));
    assert!(listed("key = ['text', 'ip']\nblock = ['10.0.0.0/8']", key!("GET", "10.1.1.1")));
}

#[test]
fn one_listed_key_is_narrower_than_any_network() {
    let settings =
        "rate = '1/s'\nkey = ['account', 'ip']\nblock = '10.0.0.1'\nexempt = [['ann', '10.0.0.1']]";
    let zone = zone(settings, &[]);
    assert_eq!(
        [status(&zone, key!("Ann", "10.0.0.1")), status(&zone, key!("bo", "10.0.0.1"))],
        [Exempt, Block]
    );
}

#[test]
fn a_list_file_may_have_comments_blank_lines_a_byte_order_mark_and_crlf() {
    let file = "\u{feff}first\r\n\r\n# note\r\n  second  # why\r\nc#3\r\nlast";
    let zone = zone("rate = '1/s'\nblock_file = ['a', 'b']", &[("a", file), ("b", "other\n")]);
    assert_eq!(
        ["first", "second", "c#3", "last", "other"].map(|key| status(&zone, key)),
        [Block; 5]
    );
    assert_eq!(["c", "# note", "why"].map(|key| status(&zone, key)), [Unlisted; 3]);
}

#[test]
fn a_call_s_own_tier_or_rate_comes_before_a_listed_tier_but_lifts_no_block() {
    let zone = zone_with("", |status| format!("{status:?}"));
    for (call, limit) in
        [(Call::new().tier("silver"), 2), (Call::new().rate("9/s".parse().unwrap()), 9)]
    {
        let own = zone.own_limit(&call).unwrap();
        let plan = |key: &str| zone.plan(&key.into(), &call, own.as_ref()).unwrap();
        assert_eq!(plan("Gold").limit.limit(), limit);
        assert_eq!(plan("Block").ruling(Op::Check).unwrap().reason, Reason::Blocked);
    }
}

#[test]
fn a_list_file_with_carriage_returns_alone_is_read_too() {
    let zone = zone("rate = '1/s'\nblock_file = 'a'", &[("a", "# note\rfirst\rsecond\r")]);
    assert_eq!(["first", "second"].map(|key| status(&zone, key)), [Block; 2]);
}
