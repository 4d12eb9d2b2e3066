//! A sparse matrix that leads from the positions of one axis to those of another.

use std::ops::Range;

#[derive(Clone, Copy, Default)]
pub(super) struct Tap {
    pub(super) source: u32,
    /// It is above 0.
    pub(super) weight: f32,
}

/// Each output is a weighted sum of some inputs.
pub(crate) struct AxisMap {
    pub(crate) inputs: usize,
    /// Where the taps of each output start, and then their number.
    starts: Vec<usize>,
    taps: Vec<Tap>,
}

impl AxisMap {
    /// `taps` gives an output's inputs, with their weights. Those with a weight of 0 are left out, so that their NaN does not spread.
    pub(crate) fn new<I: IntoIterator<Item = (usize, f64)>>(
        [inputs, outputs]: [usize; 2],
        taps: impl Fn(usize) -> I,
    ) -> Self {
        assert!(u32::try_from(inputs.max(outputs)).is_ok());
        let mut map = Self { inputs, starts: vec![0], taps: Vec::new() };
        for output in 0..outputs {
            let counted = taps(output).into_iter().filter(|&(_, weight)| weight > 0.0);
            map.taps.extend(
                counted
                    .map(|(source, weight)| Tap { source: source as u32, weight: weight as f32 }),
            );
            map.starts.push(map.taps.len());
        }
        map
    }

    pub(crate) fn identity(len: usize) -> Self {
        Self::new([len, len], |position| [(position, 1.0)])
    }

    pub(crate) fn outputs(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub(super) fn taps(&self, output: usize) -> &[Tap] {
        &self.taps[self.starts[output]..self.starts[output + 1]]
    }

    /// The input that an output copies, if it does.
    #[inline(always)]
    pub(super) fn copied(&self, output: usize) -> Option<usize> {
        if let &[Tap { source, weight: 1.0 }] = self.taps(output) {
            Some(source as usize)
        } else {
            None
        }
    }

    /// Whether each output copies one input, or has none.
    pub(super) fn only_copies(&self) -> bool {
        (0..self.outputs())
            .all(|output| self.taps(output).is_empty() || self.copied(output).is_some())
    }

    /// The most neighbouring outputs that copy neighbouring inputs.
    pub(super) fn longest_copy(&self) -> Range<usize> {
        let (mut longest, mut start) = (0..0, 0);
        for output in 0..self.outputs() {
            match self.copied(output) {
                None => start = output + 1,
                Some(source)
                    if self.copied(start).map(|first| first + output - start) != Some(source) =>
                {
                    start = output
                }
                Some(_) => {}
            }
            if output + 1 - start > longest.len() {
                longest = start..output + 1;
            }
        }
        longest
    }

    /// The map of some of the outputs.
    pub(super) fn narrow(&self, outputs: Range<usize>) -> Self {
        Self::new([self.inputs, outputs.len()], |output| {
            let taps = self.taps(outputs.start + output).iter();
            taps.map(|tap| (tap.source as usize, tap.weight.into()))
        })
    }

    /// For each output, how many from it on copy neighbouring inputs, up to 255.
    pub(super) fn runs(&self) -> Vec<u8> {
        let mut runs = vec![0_u8; self.outputs() + 1];
        for output in (0..self.outputs()).rev() {
            if let Some(source) = self.copied(output) {
                let goes_on = runs[output + 1] > 0 && self.copied(output + 1) == Some(source + 1);
                runs[output] = if goes_on { runs[output + 1].saturating_add(1) } else { 1 };
            }
        }
        runs
    }

    /// The map of the gradient.
    pub(crate) fn transposed(&self) -> Self {
        let mut starts = vec![0; self.inputs + 1];
        self.taps.iter().for_each(|tap| starts[tap.source as usize] += 1);
        for input in 1..starts.len() {
            starts[input] += starts[input - 1];
        }
        // Each entry is now an end, and becomes a start as its taps are put in from the last.
        let mut taps = vec![Tap::default(); self.taps.len()];
        for output in (0..self.outputs()).rev() {
            for &Tap { source, weight } in self.taps(output) {
                starts[source as usize] -= 1;
                taps[starts[source as usize]] = Tap { source: output as u32, weight };
            }
        }
        Self { inputs: self.outputs(), starts, taps }
    }

    /// The map of two axes together, of which this is the outer one.
    pub(crate) fn with_inner(&self, inner: &Self) -> Self {
        let lens = [self.inputs * inner.inputs, self.outputs() * inner.outputs()];
        Self::new(lens, |output| {
            let within = inner.taps(output % inner.outputs());
            self.taps(output / inner.outputs()).iter().flat_map(move |outer| {
                let (start, weight) =
                    (outer.source as usize * inner.inputs, f64::from(outer.weight));
                within
                    .iter()
                    .map(move |tap| (start + tap.source as usize, weight * f64::from(tap.weight)))
            })
        })
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.taps[..])
    }
}
