//! What both test programs need: seeded properties, and zones made from TOML.

use proptest::test_runner::{Config as Runner, RngSeed};
use ratezone_core::config::Config;
use ratezone_core::{Policy, Result};

/// The same `cases` on every run. `PROPTEST_CASES` asks for a longer search.
pub fn seeded(cases: u32) -> Runner {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Runner { cases, rng_seed: RngSeed::Fixed(2697), failure_persistence: None, ..Runner::default() }
}

/// Reads `text` as `test.toml`, beside these list files.
pub fn parse(text: &str, files: &[(&str, &str)]) -> Result<Config> {
    Config::parse("test.toml", text, &|path| {
        let file = files.iter().find(|file| file.0 == path);
        file.map(|file| file.1.to_owned()).ok_or(std::io::ErrorKind::NotFound.into())
    })
}

/// The zone whose table holds `settings`.
pub fn zone(settings: &str, files: &[(&str, &str)]) -> Policy {
    let secret = [0x0123_4567_89ab_cdef, 0xfedc_ba98_7654_3210];
    let config = parse(&format!("[zones.z]\n{settings}"), files).unwrap();
    Policy::new(&config.zones[0].define(secret).unwrap(), secret).unwrap()
}
