//! Scaled dot-product attention, whose queries are x.

use std::iter::zip;

use onednn::Pass::{Backward, BackwardWeights, Forward};

use crate::array::{ones_of, sum_to, volume, with_ones};
use crate::name::*;
use crate::{
    Array, Arrays, Class, Contents, Description, Elements, Op, Operand, Problem, Random, Settings,
    Signature, Sizes, Spelling,
};

/// Each tensor that it holds is given as the bits of the axes of `[N, H, Lq, Lk]` along which it broadcasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionOp {
    pub key_heads: usize,
    pub keys: usize,
    /// The last dim of v and of y.
    pub value_dim: usize,
    /// By default, one over the root of the last dim of x.
    pub scale: Option<f64>,
    /// The keys that come before the first query's own.
    pub causal: Option<usize>,
    pub bias: Option<u32>,
    pub mask: Option<u32>,
    pub lengths: Option<u32>,
}

/// `attention` takes `scale` and `causal`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let x = settings.dims_of(X).filter(|_| name == "attention")?;
    let &[_, key_heads, keys, value_dim] = settings.dims_of(V)? else { return None };
    let plain = AttentionOp::new(key_heads, keys, value_dim);
    let scores = plain.scores(x);
    let attention = AttentionOp {
        scale: settings.number("scale"),
        causal: settings.count("causal"),
        bias: settings.dims_of(BIAS).map(|bias| ones_of(bias, &scores)),
        mask: settings.dims_of(MASK).map(|mask| ones_of(mask, &scores)),
        lengths: settings.dims_of(LENGTHS).map(|lengths| ones_of(lengths, &scores[..1])),
        ..plain
    };
    Some(Problem::new(Op::Attention(attention), x))
}

/// A size at or beside one of the `edges`, or else any up to the last of them.
fn near(edges: &[usize], random: &mut Random) -> usize {
    match random.below(400) {
        0 => 0,
        1..80 => 1 + random.below(edges[edges.len() - 1]),
        _ => (random.pick(edges) + random.pick(&[0, 1, 1, 2]) - 1).max(1),
    }
}

/// The sizes gather where a vector, a tile of queries or a block of keys ends.
pub(crate) fn random(Sizes { random, .. }: &mut Sizes) -> Problem {
    const HEAD_DIMS: &[usize] = &[2, 8, 16, 16, 32, 48, 64, 64, 80, 128];
    let is_decoding = random.one_in(3);
    let (queries, keys) = match is_decoding {
        true => (near(&[1, 1, 1, 2, 4, 8], random), near(&[16, 64, 256, 512, 1024, 3000], random)),
        false => (
            near(&[4, 8, 16, 32, 48, 64, 128, 256], random),
            near(&[2, 16, 32, 64, 128, 256, 256, 512, 768], random),
        ),
    };
    let (batch, key_heads) = (near(&[1, 1, 1, 2], random), near(&[1, 1, 2], random));
    let (group, dim) = (random.pick(&[1, 1, 1, 2, 3, 4, 8, 9]), near(HEAD_DIMS, random));
    let value_dim = if random.one_in(3) { near(HEAD_DIMS, random) } else { dim };
    let (all_cached, any) = (keys.saturating_sub(queries), random.below(keys + 1));
    let mut held = || random.one_in(4).then(|| random.bits() % 16);
    let attention = AttentionOp {
        bias: held(),
        mask: held(),
        lengths: held(),
        scale: random.one_in(3).then(|| random.pick(&[0.3, 0.5, -0.25, 0.0])),
        causal: random
            .one_in(2)
            .then(|| random.pick(&[0, all_cached, all_cached, any, usize::MAX])),
        ..AttentionOp::new(key_heads, keys, value_dim)
    };
    Problem::new(Op::Attention(attention), &[batch, key_heads * group, queries, dim])
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![AttentionOp::new(2, 5, 2).on(x)]
}

impl AttentionOp {
    pub const fn new(key_heads: usize, keys: usize, value_dim: usize) -> Self {
        Self {
            key_heads,
            keys,
            value_dim,
            scale: None,
            causal: None,
            bias: None,
            mask: None,
            lengths: None,
        }
    }

    pub fn on(self, queries: [usize; 4]) -> Problem {
        Problem::new(Op::Attention(self), &queries)
    }

    fn scores(&self, x: &[usize]) -> [usize; 4] {
        [x[0], x[1], x[2], self.keys]
    }

    /// For each element of dx, dk or dv, the root of the summed squares of its terms. If the terms are rounded, the error
    /// grows with this, however much they cancel.
    pub fn spread_of_terms(self, output: Name, inputs: &Arrays) -> Vec<f64> {
        let given = Given { term: |term| term * term, ..Given::new(self, inputs) };
        given.all_of(output).into_iter().map(f64::sqrt).collect()
    }

    /// About how many multiply-adds the reference of an output takes, with the making of the inputs.
    pub(crate) fn cost(&self, x: &[usize]) -> f64 {
        let (queries, keys) = (volume(&x[..3]), x[0] * self.key_heads * self.keys);
        let width = x[3] + self.value_dim;
        (queries * self.keys * (width + 20) + 40 * (queries + keys) * width) as f64
    }
}

/// The inputs of a pass. Its queries and its keys are numbered as the rows of x and of k.
struct Given<'a> {
    op: AttentionOp,
    inputs: &'a Arrays,
    x: &'a Array,
    k: &'a Array,
    v: &'a Array,
    /// What each term of y, dx, dk or dv adds to its sum.
    term: fn(f64) -> f64,
}

/// A key that a query keeps.
struct Kept {
    key: usize,
    probability: f64,
}

fn row(array: &Array, number: usize) -> &[f64] {
    &array.values[number * array.dims[3]..][..array.dims[3]]
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    zip(a, b).map(|(a, b)| a * b).sum()
}

impl<'a> Given<'a> {
    fn new(op: AttentionOp, inputs: &'a Arrays) -> Self {
        Self { op, inputs, x: &inputs[&X], k: &inputs[&K], v: &inputs[&V], term: |term| term }
    }

    fn add_to_row(&self, rows: &mut [f64], number: usize, factor: f64, terms: &[f64]) {
        for (sum, term) in zip(&mut rows[number * terms.len()..], terms) {
            *sum += (self.term)(factor * term);
        }
    }

    fn all_of(&self, output: Name) -> Vec<f64> {
        let queries = 0..volume(&self.x.dims[..3]);
        match output {
            Y | DX => queries.flat_map(|query| self.row_of(output, query)).collect(),
            DK | DV => self.sum_over_queries(output),
            _ => self.bias_gradient(),
        }
    }

    fn scale(&self) -> f64 {
        self.op.scale.unwrap_or((self.x.dims[3].max(1) as f64).sqrt().recip())
    }

    fn kept_by(&self, query: usize) -> Vec<Kept> {
        let [_, heads, queries, keys] = self.op.scores(&self.x.dims);
        let (n, h, i) = (query / queries / heads, query / queries % heads, query % queries);
        let [bias, mask, lengths] = [BIAS, MASK, LENGTHS].map(|name| self.inputs.get(&name));
        let length = lengths.map_or(keys, |lengths| lengths.at(&[n]) as usize);
        let end = self.op.causal.map_or(keys, |cached| cached.saturating_add(i + 1)).min(length);
        let places = (0..end).filter(|&j| mask.is_none_or(|mask| mask.at(&[n, h, i, j]) != 0.0));
        let places = Vec::from_iter(places);

        let first_key = (n * self.op.key_heads + h / (heads / self.op.key_heads)) * keys;
        let scores = Vec::from_iter(places.iter().map(|&j| {
            self.scale() * dot(row(self.x, query), row(self.k, first_key + j))
                + bias.map_or(0.0, |bias| bias.at(&[n, h, i, j]))
        }));
        let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights = Vec::from_iter(scores.iter().map(|score| (score - max).exp()));
        let sum: f64 = weights.iter().sum();
        let kept = |(j, weight)| Kept { key: first_key + j, probability: weight / sum };
        zip(places, weights).map(kept).collect()
    }

    /// The gradient of the score of each key that the query keeps.
    fn score_gradients(&self, query: usize, kept: &[Kept]) -> Vec<f64> {
        let dy = row(&self.inputs[&DY], query);
        let slopes = Vec::from_iter(kept.iter().map(|it| dot(dy, row(self.v, it.key))));
        let mean: f64 = zip(kept, &slopes).map(|(it, slope)| it.probability * slope).sum();
        zip(kept, slopes).map(|(it, slope)| it.probability * (slope - mean)).collect()
    }

    /// A query's row of y or of dx.
    fn row_of(&self, output: Name, query: usize) -> Vec<f64> {
        let kept = self.kept_by(query);
        let (rows, factors, scale) = match output {
            Y => (self.v, kept.iter().map(|it| it.probability).collect(), 1.0),
            _ => (self.k, self.score_gradients(query, &kept), self.scale()),
        };
        let mut sums = vec![0.0; rows.dims[3]];
        for (it, factor) in zip(kept, factors) {
            self.add_to_row(&mut sums, 0, scale * factor, row(rows, it.key));
        }
        sums
    }

    /// All of dk or of dv.
    fn sum_over_queries(&self, output: Name) -> Vec<f64> {
        let mut sums = vec![0.0; self.inputs[&output.primal()].values.len()];
        for query in 0..volume(&self.x.dims[..3]) {
            let kept = self.kept_by(query);
            let (rows, factors, scale) = match output {
                DV => (&self.inputs[&DY], kept.iter().map(|it| it.probability).collect(), 1.0),
                _ => (self.x, self.score_gradients(query, &kept), self.scale()),
            };
            for (it, factor) in zip(kept, factors) {
                self.add_to_row(&mut sums, it.key, scale * factor, row(rows, query));
            }
        }
        sums
    }

    fn bias_gradient(&self) -> Vec<f64> {
        let (scores, keys) = (self.op.scores(&self.x.dims), self.op.keys);
        let of_query = |query| {
            let (kept, mut all) = (self.kept_by(query), vec![0.0; keys]);
            for (it, gradient) in zip(&kept, self.score_gradients(query, &kept)) {
                all[it.key % keys] = gradient;
            }
            all
        };
        sum_to(&self.inputs[&BIAS].dims, &scores, (0..volume(&scores[..3])).flat_map(of_query))
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, K, V, BIAS, MASK, LENGTHS], &[Y]),
    Signature::new(Backward, &[X, K, V, DY, BIAS, MASK, LENGTHS], &[DX, DK, DV]),
    Signature::new(BackwardWeights, &[X, K, V, DY, BIAS, MASK, LENGTHS], &[D_BIAS]),
];

impl Description for AttentionOp {
    fn family(&self) -> &'static str {
        "attention"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        if self.bias.is_some() { SIGNATURES } else { &SIGNATURES[..2] }
    }

    fn spelling(&self) -> Spelling {
        let attention = Spelling::of("ATTENTION").causal(self.causal);
        self.scale.into_iter().fold(attention, |it, scale| it.real(c"scale", scale))
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let scores = self.scores(x);
        let held = |name, dims: &[usize], ones: Option<u32>, contents| {
            Operand::new(name, &with_ones(dims, ones.unwrap_or(0)), contents)
                .held_if(ones.is_some())
        };
        vec![
            Operand::data(X, x),
            Operand::new(K, &[x[0], self.key_heads, self.keys, x[3]], Contents::Small),
            Operand::data(V, &[x[0], self.key_heads, self.keys, self.value_dim]),
            Operand::data(Y, &[x[0], x[1], x[2], self.value_dim]),
            held(BIAS, &scores, self.bias, Contents::Ordinary),
            held(MASK, &scores, self.mask, Contents::Mask),
            held(LENGTHS, &x[..1], self.lengths, Contents::Lengths { most: self.keys }),
        ]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> crate::Made<'a> {
        use crate::With;
        use onednn::Attention;

        let attention = Attention::new()
            .with(self.scale, Attention::scale)
            .with(self.causal, Attention::causal)
            .with(views.get(&BIAS), Attention::bias)
            .with(views.get(&MASK), Attention::mask)
            .with(views.get(&LENGTHS), Attention::lengths);
        Some(Box::new(attention.context(context)))
    }

    fn reference(&self, _: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        Given::new(*self, inputs).all_of(output)
    }

    /// Each element of the other outputs depends on every query.
    fn elements<'a>(&self, x: &[usize], output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        let width = match output {
            Y => self.value_dim,
            DX => x[3],
            _ => return None,
        };
        let given = Given::new(*self, inputs);
        Some(Elements {
            len: volume(&x[..3]) * width,
            terms: (self.keys * (x[3] + self.value_dim)).max(1),
            at: Box::new(move |position| given.row_of(output, position / width)[position % width]),
        })
    }
}
