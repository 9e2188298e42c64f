//! Different keys never share a counter, and one identity never gets two.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::sample::select;
use ratezone_core::key::{Identifier, Identity, KeyKind, KeyRules, MAX_KEY_BYTES, MAX_KEY_PARTS};
use ratezone_core::{ErrorKind, Key, key};
use unicode_normalization::UnicodeNormalization;

use crate::support::seeded;

fn of(kinds: &[KeyKind]) -> Identifier {
    Identifier::new(&KeyRules { kinds: kinds.to_vec(), ..KeyRules::default() }, [1, 2])
}

fn identity<'a>(identifier: &Identifier, key: impl Into<Key<'a>>) -> Identity {
    let key = key.into();
    let identity = identifier.identify(&key).unwrap().0;
    assert_eq!(identifier.identity(&key), Some(identity));
    assert_ne!(identity, [0, 0], "that is an empty slot");
    identity
}

fn of_parts(identifier: &Identifier, parts: &[Vec<u8>]) -> Identity {
    identity(identifier, Key::Parts(&parts.iter().map(Key::from).collect::<Vec<_>>()))
}

#[track_caller]
fn assert_all_distinct(keys: impl Iterator<Item = Vec<Vec<u8>>> + Clone) {
    for identifier in [of(&[KeyKind::Text]), of(&[KeyKind::Secret])] {
        let mut seen = HashMap::new();
        for parts in keys.clone() {
            let first = seen.entry(of_parts(&identifier, &parts)).or_insert(parts.clone());
            assert_eq!(*first, parts);
        }
    }
}

/// Asserts that the keys of each group are one identity, and that no two groups are.
#[track_caller]
fn assert_groups(kind: KeyKind, groups: &[&[&str]]) {
    let keys =
        groups.iter().enumerate().flat_map(|(at, keys)| keys.iter().map(move |&key| (at, key)));
    let (identifier, in_parts) = (of(&[kind]), of(&[KeyKind::Text, kind]));
    for (group, key) in keys.clone() {
        for (other_group, other) in keys.clone() {
            let alone = identity(&identifier, key) == identity(&identifier, other);
            let as_part =
                identity(&in_parts, key!("x", key)) == identity(&in_parts, key!("x", other));
            assert_eq!([alone, as_part], [group == other_group; 2], "{key:?} and {other:?}");
        }
    }
}

#[test]
fn every_bit_and_the_length_of_a_key_count() {
    let lengths = (1..=40).chain([127, 128, 129, 254, 255, 256]);
    let keys = lengths.flat_map(|length| {
        (0..=length * 8).flat_map(move |bit| {
            let mut key = vec![0; length];
            if let Some(byte) = key.get_mut(bit / 8) {
                *byte = 1 << (bit % 8);
            }
            [vec![key.clone()], vec![key.clone(), vec![]], vec![vec![0], key]]
        })
    });
    assert_all_distinct(keys);
}

#[test]
fn parts_never_run_together_wherever_they_are_cut() {
    // These bytes are also what lengths are written with.
    let keys = [0u8, 1, 2, 0xff].into_iter().flat_map(|byte| {
        (1..20).chain([130, 255, 256, 264]).flat_map(move |length| {
            let cuts = (0..=length).flat_map(move |first| {
                [0, 1, 8].into_iter().filter(move |second| first + second <= length).flat_map(
                    move |second| {
                        [vec![first, length - first], vec![first, second, length - first - second]]
                    },
                )
            });
            cuts.chain([vec![length]])
                .map(move |cut| cut.iter().map(|&size| vec![byte; size]).collect())
        })
    });
    assert_all_distinct(keys);
}

#[test]
fn a_number_is_its_decimal_text() {
    for identifier in
        [KeyKind::Text, KeyKind::Secret, KeyKind::Account, KeyKind::Email].map(|kind| of(&[kind]))
    {
        let same = |key: Key<'_>, text: &str| {
            assert_eq!(identity(&identifier, key), identity(&identifier, text));
            assert_eq!(
                identity(&identifier, key!("a", key)),
                identity(&identifier, key!("a", text))
            );
        };
        same(0u32.into(), "0");
        same(42i64.into(), "42");
        same(u64::MAX.into(), "18446744073709551615");
        same(i64::MIN.into(), "-9223372036854775808");
    }
}

#[test]
fn an_address_is_its_bits_however_it_is_written() {
    assert_groups(
        KeyKind::Ip,
        &[
            &["192.0.2.7", " 192.0.2.7\n", "::ffff:192.0.2.7", "::FFFF:c000:207"],
            &["192.0.2.8"],
            &["0.0.0.0"],
            &["::", "::1", "::192.0.2.7"],
            &["2001:db8::", "2001:0DB8:0:0:ffff:ffff:ffff:ffff"],
            &["2001:db8:0:1::"],
            &["fe80::1", "fe80::1%eth0"],
        ],
    );
}

#[test]
fn an_account_ignores_case_surrounding_space_and_unicode_form() {
    assert_groups(
        KeyKind::Account,
        &[
            &["ann", "ANN", " Ann\t", "\u{a0}ann\u{3000}", "\u{ff21}\u{ff2e}\u{ff2e}"],
            &["a nn"],
            &["ann+1"],
            &["ren\u{e9}e", "RENE\u{301}E"],
            &["renee"],
            &["stra\u{df}e", "STRASSE"],
            &["\u{3bf}\u{3b4}\u{3bf}\u{3c2}", "\u{39f}\u{394}\u{39f}\u{3a3}"],
            &["kelvin", "\u{212a}elvin"],
            &["\u{fb01}n", "FIN"],
        ],
    );
}

#[test]
fn a_mail_address_also_ignores_a_plus_tag() {
    assert_groups(
        KeyKind::Email,
        &[
            &[
                "ann@example.com",
                "Ann+news@EXAMPLE.com",
                "ann+@example.com",
                "ann+a+b@example.com.",
            ],
            &["a.nn@example.com"],
            &["ann@example.org"],
            &["a@b.c", "A+long-enough-to-be-digested@b.c"],
            &["+15550100@example.com"],
            &["+15550101@example.com"],
            &["ann"],
        ],
    );
}

#[test]
fn a_secret_is_a_keyed_digest_however_short_and_wherever_it_stands() {
    for (kinds, key) in [
        (vec![KeyKind::Secret], key!("a")),
        (vec![KeyKind::Secret], key!(7)),
        (vec![KeyKind::Secret], key!("a", "b")),
        (vec![KeyKind::Text, KeyKind::Secret], key!("a", "b")),
    ] {
        let rules = KeyRules { kinds, ..KeyRules::default() };
        let [one, other] =
            [[1, 2], [1, 3]].map(|secret| identity(&Identifier::new(&rules, secret), key));
        assert!(one[0] != other[0] && one[1] != other[1], "{key:?}");
    }
}

#[test]
fn a_bad_key_is_an_error_that_names_the_cause() {
    use KeyKind::{Account, Email, Ip, Secret, Text};
    let (longest, many) = (vec![b'x'; MAX_KEY_BYTES], [Key::from("x"); MAX_KEY_PARTS + 1]);
    let too_long = [&longest[..], b"x"].concat();
    let refuses = |kinds: &[KeyKind], key: Key<'_>, cause: &str| {
        let error = of(kinds).identify(&key).unwrap_err();
        assert_eq!((error.kind(), of(kinds).identity(&key)), (ErrorKind::InvalidKey, None));
        assert!(error.message().contains(cause) && !error.message().contains('\x1b'), "{error}");
    };
    for kind in [Text, Ip, Secret, Account, Email] {
        for empty in ["".into(), key!(""), key!("", ""), Key::Parts(&[])] {
            refuses(&[kind], empty, "empty");
        }
        refuses(&[kind], (&too_long).into(), "too long");
        refuses(&[kind], key!(&longest, "x"), "too long");
        refuses(&[kind], Key::Parts(&many), "the most is 16");
        refuses(&[kind], key!("a", key!("b", "c")), "cannot have parts");
    }
    refuses(&[Account], " \u{a0}".into(), "empty");
    refuses(&[Account], b"\xff".into(), "UTF-8");
    refuses(&[Ip], 7.into(), "number");
    for text in ["192.0.2.7:80", "[::1]", "192.0.2", "010.0.0.1", "10.0.0.0/8", "\x1b[2J"] {
        refuses(&[Ip], text.into(), "not an IP address");
    }
    refuses(&[Account, Ip], "ann".into(), "2 parts (account, ip)");
    identity(&of(&[Text]), &longest);
    identity(&of(&[Text]), Key::Parts(&many[1..]));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_key_of_one_part_is_that_part(
        kind in select(&[KeyKind::Text, KeyKind::Secret, KeyKind::Account, KeyKind::Email]),
        text in "[a-zA-Z@+.\u{e9}]{1,12}|[a-z]{10,20}|[a-z@]{100,400}",
    ) {
        prop_assert_eq!(identity(&of(&[kind]), &text), identity(&of(&[kind]), key!(&text)));
    }

    #[test]
    fn every_unicode_form_of_a_name_is_one_account(
        name in "[a-zA-Z\u{c0}-\u{17f}\u{300}-\u{345}\u{391}-\u{3a1}\u{1f80}-\u{1faf}\u{ac00}-\u{ac40}]{1,12}|[a-zA-Z]{310,330}",
    ) {
        let identifier = of(&[KeyKind::Account]);
        let forms: [String; 4] =
            [name.nfc().collect(), name.nfd().collect(), name.to_ascii_uppercase(), format!("\u{2003}{name} ")];
        for form in &forms {
            prop_assert_eq!(identity(&identifier, form), identity(&identifier, &name), "{:?}", form);
        }
    }

    #[test]
    fn addresses_share_a_counter_exactly_when_they_share_the_prefix(
        bits in any::<u128>(), flipped in 0..128u8, ipv4_prefix in 0..=32u8, ipv6_prefix in 0..=128u8,
    ) {
        let rules = KeyRules { kinds: vec![KeyKind::Ip], ipv4_prefix, ipv6_prefix };
        let identifier = Identifier::new(&rules, [1, 2]);
        let forms = |address: IpAddr| {
            assert_eq!(identity(&identifier, address), identity(&identifier, &address.to_string()));
            [identity(&identifier, address), identity(&identifier, key!(address, address))]
        };
        let ipv4 = |bits: u128| forms(Ipv4Addr::from_bits(bits as u32).into());
        let ipv6 = |bits: u128| forms(Ipv6Addr::from_bits(bits).into());
        for form in 0..2 {
            let same = ipv4(bits)[form] == ipv4(bits ^ 1 << (31 - flipped % 32))[form];
            prop_assert_eq!(same, flipped % 32 >= ipv4_prefix);
            let same = ipv6(bits)[form] == ipv6(bits ^ 1 << (127 - flipped))[form];
            prop_assert_eq!(same, flipped >= ipv6_prefix);
            prop_assert_ne!(ipv4(bits)[form], ipv6(u128::from(bits as u32))[form]);
        }
        prop_assert_eq!(ipv4(bits), forms(Ipv4Addr::from_bits(bits as u32).to_ipv6_mapped().into()));
    }
}
