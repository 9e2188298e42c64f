//! How a table lies in a process's memory.

use ratezone::Transport;

use crate::support::Site;

/// The address and length of each mapping of the site's tables.
fn mappings(site: &Site) -> Vec<(u64, u64)> {
    let (maps, directory) = (std::fs::read_to_string("/proc/self/maps").unwrap(), site.path());
    let is_table =
        |line: &&str| line.contains(directory.to_str().unwrap()) && line.ends_with(".zone");
    let range = |line: &str| {
        let mut numbers = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let start = numbers.next().unwrap();
        (start, numbers.next().unwrap() - start)
    };
    maps.lines().filter(is_table).map(range).collect()
}

#[test]
fn a_large_table_is_aligned_to_huge_pages_and_leaves_no_mapping_behind() {
    let site = Site::new("zones.z = { rate = '1/day', size = '9MiB' }");
    let zone = site.zone(Transport::Shared);
    let passed = || (0..20_000).filter(|&key: &u64| zone.allow(key).unwrap()).count();
    assert_eq!([passed(), passed()], [20_000, 0]);
    let (start, _) = mappings(&site).into_iter().max_by_key(|mapping| mapping.1).unwrap();
    assert_eq!(start % (2 << 20), 0);
    drop(zone);
    assert_eq!(mappings(&site), []);
}
