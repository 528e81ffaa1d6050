use proptest::test_runner::{Config, RngSeed};

pub(in crate::pci) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2464), failure_persistence: None, ..Config::default() }
}
