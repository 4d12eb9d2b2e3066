//! The sizes of random problems.

use std::iter::zip;

use crate::name::Y;
use crate::{Op, Problem, Random};

/// The dims of any operator but a layer.
pub(crate) fn any_dims(random: &mut Random) -> Vec<usize> {
    let rank = random.pick(&[1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 7, 12]);
    // One case in twenty is large enough for several tiles and threads.
    let mut room = if random.one_in(20) { 60_000 } else { 1_500 };
    let has_whole_vectors = random.one_in(6);
    let dim = |_| {
        let limit = random.pick(&[1, 4, 20, 70, room]);
        let dim = match has_whole_vectors {
            true => random.pick(&[2, 3, 8, 8, 16, 32]).min(room),
            false => 1 + random.below(limit.min(room)),
        };
        room /= dim;
        if random.one_in(200) { 0 } else { dim }
    };
    let mut dims = Vec::from_iter((0..rank).map(dim));
    random.shuffle(&mut dims);
    dims
}

/// What a random layer is drawn for.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Primitive,
    /// A matmul or a convolution, as a primitive. What these cases cover is what the crate trusts.
    Product,
    /// A primitive that is only created, since no machine need hold its tensors.
    VastPrimitive,
    /// The one-call API, which takes more.
    Call,
}

impl Scope {
    /// About how many multiply-adds a reference may take.
    pub(crate) fn budget(self, random: &mut Random) -> f64 {
        match self {
            Self::VastPrimitive => 1e13,
            // This is enough for several threads and blocks.
            _ if random.one_in(20) => 2e7,
            _ => 1e6,
        }
    }

    pub(crate) fn admits(self, problem: &Problem, budget: f64) -> bool {
        let volume = |dims: &[usize]| dims.iter().map(|&dim| dim.max(1) as f64).product::<f64>();
        let (x, slides) = (&problem.dims, problem.op.slides());
        let result = problem.tensor(Y).expect("every operator has a result").dims;
        let y = volume(&result);
        let terms = match &problem.op {
            Op::Attention(attention) => return attention.cost(x) <= budget,
            Op::Matmul(_) | Op::Linear(_) => volume(&x[x.len() - 1..]),
            Op::Convolution(convolution) => volume(&convolution.w[1..]),
            Op::Transposed(transposed) => transposed.terms() as f64,
            _ => slides.iter().map(|slide| slide.kernel as f64).product(),
        };
        // Making and checking an element costs more than a term.
        let cost = y * terms + 40.0 * (volume(x) + y + terms);
        // No call may be refused, so none is drawn past the limit on a padded image.
        let image = if matches!(problem.op, Op::Transposed(_)) { &result } else { x };
        let (leading, spatial) = image.split_at(image.len() - slides.len());
        let padded = zip(&slides, spatial).map(|(slide, &len)| slide.padded(len) as f64);
        let channels = leading.last().map_or(1.0, |&channels| channels as f64);
        let is_past_limit = !slides.is_empty() && padded.product::<f64>() * channels >= 1e8;
        cost <= budget && !(self == Self::Call && is_past_limit)
    }
}

/// Draws the dims of a layer.
pub(crate) struct Sizes<'r, 'a> {
    pub(crate) random: &'r mut Random<'a>,
    pub(crate) scope: Scope,
}

impl Sizes<'_, '_> {
    pub(crate) fn is_for_call(&self) -> bool {
        self.scope == Scope::Call
    }

    /// Mostly one of `usual`.
    pub(crate) fn dim(&mut self, usual: &[usize], limit: usize) -> usize {
        match self.random.below(200) {
            0 => 0,
            1..40 if self.scope == Scope::VastPrimitive => {
                self.random.pick(&[1 << 10, 4_099, 46_341, 1 << 16, 1_000_003])
            }
            1..30 => 1 + self.random.below(limit),
            _ => self.random.pick(usual),
        }
    }

    pub(crate) fn batch(&mut self) -> usize {
        self.dim(&[1, 1, 1, 2, 2, 3], 20)
    }

    pub(crate) fn channels(&mut self) -> usize {
        self.dim(&[1, 2, 3, 4, 7, 8, 9, 15, 16, 16, 17, 24, 32, 33, 48, 64, 65], 300)
    }

    /// The dims before the spatial axes of an operator that takes any number of them.
    pub(crate) fn leading(&mut self) -> Vec<usize> {
        let all = [self.batch(), self.batch(), self.channels()];
        all[self.random.pick(&[0, 1, 1, 1, 1, 1, 2, 3])..].to_vec()
    }

    /// One to three lengths, none of them 0, of which one may be long.
    pub(crate) fn spatial(&mut self) -> Vec<usize> {
        let rank = self.random.pick(&[1, 2, 2, 2, 3]);
        let mut lens = Vec::from_iter(
            (0..rank).map(|_| self.dim(&[1, 2, 3, 4, 5, 7, 8, 14, 16, 33], 70).max(1)),
        );
        if self.random.one_in(4) {
            let most = self.random.pick(&[100, 400, 5_000]);
            lens[self.random.below(rank)] = 1 + self.random.below(most);
        }
        lens
    }

    /// New lengths for these axes, by the same rule for all of them or by one for each.
    pub(crate) fn resized(&mut self, lens: &[usize]) -> Vec<usize> {
        let shared = self.random.one_in(2).then(|| self.random.below(10));
        let resized = |&len: &usize| match shared.unwrap_or_else(|| self.random.below(10)) {
            0 => len,
            1 | 2 => 2 * len,
            3 => len * (3 + self.random.below(6)),
            4 => len.div_ceil(2),
            5 => 1,
            6 => 1 + self.random.below(8),
            7 => 1 + self.random.below(300),
            _ => 1 + self.random.below(2 * len),
        };
        lens.iter().map(resized).collect()
    }

    /// The leading dims of two factors, which broadcast.
    pub(crate) fn batches(&mut self) -> [Vec<usize>; 2] {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for _ in 0..self.random.pick(&[0, 0, 1, 1, 2, 2, 3, 5]) {
            let len = self.batch();
            first.push(if self.random.one_in(4) { 1 } else { len });
            second.push(if self.random.one_in(3) { 1 } else { len });
        }
        [first, second]
    }

    /// Dims of rank 2 or more, of which one is wide.
    pub(crate) fn tensor(&mut self) -> Vec<usize> {
        let highest = if self.is_for_call() { 7 } else { 5 };
        let rank = self.random.pick(&[2, 2, 3, 3, 4, 4, 4, 5, highest]);
        let wide = self.random.pick(&[1, 1, rank - 1]);
        Vec::from_iter((0..rank).map(|axis| {
            if axis == wide { self.channels() } else { self.dim(&[1, 2, 3, 4, 7, 8], 70) }
        }))
    }
}
