//! The choices behind a random case. A test draws them from a seed, and a fuzzer dictates them.

/// What SplitMix64 adds to its state for each number.
pub(crate) const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's number for a state.
pub(crate) fn mix(state: u64) -> u64 {
    let bits = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// SplitMix64, once the script has run out.
pub struct Random<'a> {
    script: &'a [u8],
    state: u64,
}

impl<'a> Random<'a> {
    pub fn seeded(seed: u64) -> Self {
        Self { script: &[], state: seed }
    }

    /// Spends a byte or two on each choice, so that a small change of the script is one of the case.
    pub fn scripted(script: &'a [u8]) -> Self {
        Self { script, state: 0 }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let width = bound.ilog2() as usize / 8 + 1;
        if let Some(bytes) = self.script.split_off(..width.min(self.script.len()))
            && !bytes.is_empty()
        {
            return bytes.iter().fold(0, |bits, &byte| bits << 8 | usize::from(byte)) % bound;
        }
        self.state = self.state.wrapping_add(STEP);
        (mix(self.state) % bound as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    /// A number from `low` up to `high`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        const STEPS: usize = 1 << 53;
        low + (high - low) * (self.below(STEPS) as f64 / STEPS as f64)
    }

    /// A bit for each axis.
    pub fn bits(&mut self) -> u32 {
        self.below(1 << 12) as u32
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|index| items.swap(index, self.below(index + 1)));
    }
}
