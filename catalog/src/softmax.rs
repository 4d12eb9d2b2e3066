//! Softmax and log_softmax, with their masks and the other tensors that they hold.

use onednn::Pass::{self, BackwardFromOutput, Forward};
use onednn::{Context, Softmax};

use crate::array::{ones_of, resolve, stride, volume, with_ones, without};
use crate::name::*;
use crate::{
    Arrays, Contents, Description, Made, Op, Operand, Problem, Random, Settings, Signature,
    Spelling, Views, With,
};

/// Each tensor that it holds is given as the bits of the axes of x along which it broadcasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoftmaxOp {
    pub axis: isize,
    pub is_log: bool,
    pub temperature: f64,
    /// The keys that come before the first query's own.
    pub causal: Option<usize>,
    pub bias: Option<u32>,
    pub mask: Option<u32>,
    pub lengths: Option<u32>,
    pub temperatures: Option<u32>,
}

/// `softmax` and `log_softmax` take `axis`, `temperature` and `causal`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (x, axis) = (settings.dims_of(X)?, settings.axis());
    let of_elements = |name| Some(ones_of(settings.dims_of(name)?, x));
    let of_lanes = |name| {
        let mut dims = settings.dims_of(name)?.to_vec();
        dims.insert(resolve(axis, x), 1);
        Some(ones_of(&dims, x))
    };
    matches!(name, "softmax" | "log_softmax").then(|| {
        let softmax = SoftmaxOp {
            axis,
            is_log: name == "log_softmax",
            temperature: settings.number("temperature").unwrap_or(1.0),
            causal: settings.count("causal"),
            bias: of_elements(BIAS),
            mask: of_elements(MASK),
            lengths: of_lanes(LENGTHS),
            temperatures: of_lanes(TEMPERATURES),
        };
        Problem::new(Op::Softmax(softmax), x)
    })
}

pub(crate) fn random(random: &mut Random, axis: usize) -> Op {
    let has_forms = random.one_in(2);
    let mut form = || (has_forms && random.one_in(2)).then(|| random.bits() & random.bits());
    let (bias, temperatures, is_causal) = (form(), form(), form().is_some() && axis > 0);
    let limits = random.below(6);
    Op::Softmax(SoftmaxOp {
        temperature: random.pick(&[1.0, 0.7, 3.0]),
        causal: is_causal.then(|| random.pick(&[0, 0, 1, 13, 200, usize::MAX])),
        bias,
        mask: matches!(limits, 0 | 2).then(|| random.bits() & random.bits()),
        lengths: matches!(limits, 1 | 2).then(|| random.bits()),
        temperatures,
        ..SoftmaxOp::new(axis, random.one_in(3))
    })
}

impl Op {
    pub const fn softmax(axis: usize, is_log: bool) -> Self {
        Self::Softmax(SoftmaxOp::new(axis, is_log))
    }
}

impl SoftmaxOp {
    pub const fn new(axis: usize, is_log: bool) -> Self {
        Self {
            axis: axis as isize,
            is_log,
            temperature: 1.0,
            causal: None,
            bias: None,
            mask: None,
            lengths: None,
            temperatures: None,
        }
    }

    fn is_plain(&self) -> bool {
        let held = [self.bias, self.mask, self.lengths, self.temperatures];
        self.causal.is_none() && held == [None; 4]
    }

    /// Visits each lane with its number, and the row-major positions of the places that it keeps.
    /// It reads only the mask and the lengths among the inputs.
    pub fn for_each_lane(
        &self,
        dims: &[usize],
        inputs: &Arrays,
        mut visit: impl FnMut(usize, &[usize]),
    ) {
        let axis = resolve(self.axis, dims);
        let (len, inner) = (*dims.get(axis).unwrap_or(&1), stride(dims, axis));
        let mask = inputs.get(&MASK).map(|mask| mask.spread(dims).map(|keep| keep != 0.0));
        let mask = mask.map(Vec::from_iter);
        let (lengths, mut kept) = (self.of_lanes(dims, inputs, LENGTHS, len as f64), Vec::new());
        for (lane, length) in lengths.into_iter().enumerate() {
            let seen = |offset: usize| offset.saturating_add(lane / inner % dims[axis - 1] + 1);
            let end = self.causal.map_or(len, seen).min(length as usize);
            let first = lane / inner * len * inner + lane % inner;
            let places = (0..end).map(|place| first + place * inner);
            kept.clear();
            kept.extend(places.filter(|&at| mask.as_ref().is_none_or(|mask| mask[at])));
            visit(lane, &kept);
        }
    }

    /// An input's value for each lane, or `default` if there is no such input.
    fn of_lanes(&self, dims: &[usize], inputs: &Arrays, name: Name, default: f64) -> Vec<f64> {
        let lanes = without(dims, resolve(self.axis, dims));
        match inputs.get(&name) {
            Some(input) => input.spread(&lanes).collect(),
            None => vec![default; volume(&lanes)],
        }
    }

    fn forward(&self, dims: &[usize], inputs: &Arrays, temperatures: &[f64]) -> Vec<f64> {
        let x = &inputs[&X].values;
        let bias = inputs.get(&BIAS).map(|bias| Vec::from_iter(bias.spread(dims)));
        let mut y = vec![if self.is_log { f64::NEG_INFINITY } else { 0.0 }; x.len()];
        self.for_each_lane(dims, inputs, |lane, kept| {
            for &at in kept {
                y[at] = x[at] / temperatures[lane] + bias.as_ref().map_or(0.0, |bias| bias[at]);
            }
            let max = kept.iter().map(|&at| y[at]).fold(f64::NEG_INFINITY, f64::max);
            let log_sum = kept.iter().map(|&at| (y[at] - max).exp()).sum::<f64>().ln();
            for &at in kept {
                let log = y[at] - max - log_sum;
                y[at] = if self.is_log { log } else { log.exp() };
            }
        });
        y
    }

    fn backward(&self, dims: &[usize], inputs: &Arrays, temperatures: &[f64]) -> Vec<f64> {
        let (y, dy, is_log) = (&inputs[&Y].values, &inputs[&DY].values, self.is_log);
        let mut dx = vec![0.0; y.len()];
        self.for_each_lane(dims, inputs, |lane, kept| {
            let sum: f64 = kept.iter().map(|&i| if is_log { dy[i] } else { dy[i] * y[i] }).sum();
            for &i in kept {
                let gradient = if is_log { dy[i] - y[i].exp() * sum } else { y[i] * (dy[i] - sum) };
                dx[i] = gradient / temperatures[lane];
            }
        });
        dx
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, BIAS, MASK, LENGTHS, TEMPERATURES], &[Y]).replacing(0),
    Signature::new(BackwardFromOutput, &[Y, DY, MASK, LENGTHS, TEMPERATURES], &[DX]).replacing(1),
];

impl Description for SoftmaxOp {
    fn family(&self) -> &'static str {
        if self.is_plain() { "softmax" } else { "masked softmax" }
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of(if self.is_log { "LOG_SOFTMAX" } else { "SOFTMAX" })
            .integer(c"axis", self.axis)
            .real(c"temperature", self.temperature)
            .causal(self.causal)
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let axis = resolve(self.axis, dims);
        let of_elements = |name, ones: Option<u32>, contents| {
            Operand::new(name, &with_ones(dims, ones.unwrap_or(0)), contents)
                .held_if(ones.is_some())
        };
        let of_lanes = |name, ones, contents| {
            let operand = of_elements(name, ones, contents);
            Operand { dims: without(&operand.dims, axis), ..operand }
        };
        vec![
            Operand::data(X, dims),
            Operand::data(Y, dims).saved(),
            of_elements(BIAS, self.bias, Contents::Ordinary),
            of_elements(MASK, self.mask, Contents::Mask),
            of_lanes(
                LENGTHS,
                self.lengths,
                Contents::Lengths { most: *dims.get(axis).unwrap_or(&1) },
            ),
            of_lanes(TEMPERATURES, self.temperatures, Contents::Temperatures),
        ]
    }

    fn operator<'a>(&self, views: &Views<'a>, context: &'a Context) -> Made<'a> {
        let softmax = if self.is_log { Softmax::log(self.axis) } else { Softmax::new(self.axis) }
            .temperature(self.temperature)
            .with(self.causal, Softmax::causal)
            .with(views.get(&BIAS), Softmax::bias)
            .with(views.get(&MASK), Softmax::mask)
            .with(views.get(&LENGTHS), Softmax::lengths)
            .with(views.get(&TEMPERATURES), Softmax::temperatures);
        Some(Box::new(softmax.context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let mut temperatures = self.of_lanes(dims, inputs, TEMPERATURES, 1.0);
        temperatures.iter_mut().for_each(|own| *own *= self.temperature);
        match output {
            Y => self.forward(dims, inputs, &temperatures),
            _ => self.backward(dims, inputs, &temperatures),
        }
    }

    fn is_in_onednn(&self, pass: Pass) -> bool {
        Self { bias: self.bias.filter(|_| !pass.is_backward()), ..*self }.is_plain()
    }

    fn size_of_terms(&self, _: &[usize], pass: Pass) -> f64 {
        if self.is_log || pass.is_backward() { 3.0 / self.temperature.min(1.0) } else { 0.0 }
    }
}
