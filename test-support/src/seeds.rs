//! Runs a random test, and holds it to checking enough cases of every family.

use std::collections::BTreeMap;
use std::env;

use onednn_catalog::Random;

use crate::notice::not_checked;

/// For each family, the cases that were accepted and those that were drawn.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, (usize, usize)>);

impl Tally {
    /// A case is accepted if it got as far as what the test is there to check.
    pub fn record(&mut self, family: &'static str, is_accepted: bool) {
        let (accepted, drawn) = self.0.entry(family).or_default();
        *accepted += usize::from(is_accepted);
        *drawn += 1;
    }

    fn assert_reaches(&self, Floor { families, percent }: Floor) {
        assert_eq!(self.0.len(), families, "the families are {:?}", self.0.keys());
        for (family, &(accepted, drawn)) in &self.0 {
            assert!(100 * accepted >= percent * drawn, "{family} is under {percent}%");
        }
    }
}

/// How many families a test must draw, and how much of each it must accept.
#[derive(Clone, Copy)]
pub struct Floor {
    pub families: usize,
    pub percent: usize,
}

/// Runs `count` cases, or those of `RANDOM_SEEDS=first..end`. With `--nocapture`, the last line
/// names a crash.
pub fn for_each_seed(count: u64, case: fn(&mut Random, &mut Tally), floor: Floor) {
    let seeds = env::var("RANDOM_SEEDS").map_or(0..count, |seeds| {
        let (first, end) = seeds.split_once("..").expect("a range of seeds");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut tally = Tally::default();
    for seed in seeds.clone() {
        println!("seed {seed}");
        case(&mut Random::seeded(seed), &mut tally);
    }
    for (family, (accepted, drawn)) in &tally.0 {
        println!("accepted {accepted} of {drawn} ({}%): {family}", 100 * accepted / drawn);
    }
    if seeds.end.saturating_sub(seeds.start) < count {
        return not_checked(&format!("the share of accepted cases, which takes {count} seeds"));
    }
    tally.assert_reaches(floor);
}
