//! Random calls, and what must hold for each. The fuzzer runs these too.

use onednn::DataType::{F32, I32, I64, U8};

use super::{
    ACTIVATIONS, ArithmeticOp, Arrangement, Case, FLOATS, Function, Limit, LossOp, NUMBERS, Op,
    Reduction, Request, SoftmaxOp, flaw,
};
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;
use crate::random::Random;
use crate::seeds::Tally;

/// Runs on every backend, between protected pages.
pub fn call_is_right(random: &mut Random, tally: &mut Tally) {
    let (case, edge) = (case(random), random.pick(&[Edge::End, Edge::Start]));
    println!("{case:?}");
    let ran_on_all = case.check_between_guards(&CONTEXTS.each_ref(), &[edge]);
    // Only `Backend::OneDnn` may refuse, and it lacks some operators altogether.
    let is_accepted = ran_on_all || !case.op.is_in_onednn(case.pass);
    tally.record(case.op.family(), is_accepted && !case.dims.contains(&0));
}

pub fn flawed_call_is_refused(random: &mut Random, tally: &mut Tally) {
    let case = case(random);
    println!("{case:?}");
    tally.record(case.op.family(), flaw::is_refused(case, random));
}

pub fn case(random: &mut Random) -> Case {
    let dims = dims(random);
    let op = operator(random, &dims);
    let is_small = dims.iter().product::<usize>() <= 1_500;

    let (shared, mixing) = (arrangement(random, dims.len()), random.below(5));
    let mut layouts = || {
        let layout = |_| match mixing {
            0 | 1 => shared.clone(),
            2 => with_fastest_axes_swapped(shared.clone(), random.one_in(2)),
            _ => arrangement(random, dims.len()),
        };
        Vec::from_iter((0..3).map(layout))
    };
    let (mut inputs, outputs) = (layouts(), layouts());
    // Errors do not cancel in a long sum of equal terms.
    if is_small && random.one_in(4) {
        let input = &mut inputs[random.below(3)];
        *if random.one_in(3) { &mut input.slides } else { &mut input.repeats } = bits(random);
    }

    let choices = if op.only_copies() { &NUMBERS[..] } else { &FLOATS };
    let shared = if random.one_in(2) { random.pick(choices) } else { F32 };
    let converts = (op == Op::Reorder || !op.only_copies()) && random.one_in(2);
    let mut types = || {
        // A reorder has one tensor on each side, and may be refused for just those two types.
        let count = if op == Op::Reorder { 1 } else { 3 };
        Vec::from_iter((0..count).map(|_| if converts { random.pick(choices) } else { shared }))
    };
    let (input_types, output_types) = (types(), types());
    Case {
        pass: random.pick(op.passes()),
        requests: (0..3).map(|_| Request::ALL[random.below(5) / 2]).collect(),
        op,
        dims,
        input_types,
        output_types,
        inputs,
        outputs,
    }
}

fn dims(random: &mut Random) -> Vec<usize> {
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

fn operator(random: &mut Random, dims: &[usize]) -> Op {
    let axis = random.below(dims.len());
    let shares = |random: &mut Random| {
        (0..=random.below(5)).map(|part| random.below(4).max(usize::from(part == 0))).collect()
    };
    match random.below(20) {
        0..=4 | 14 | 15 => Op::Softmax(softmax(random, axis)),
        16 | 17 => Op::Arithmetic(ArithmeticOp {
            function: random.pick(&Function::ALL),
            ones: [if random.one_in(2) { 0 } else { bits(random) }, bits(random)],
            drops_ones: random.one_in(2),
        }),
        18 | 19 => {
            let (labels, ignored) = random.pick(&[(I64, -100), (I32, -100), (I64, 0), (U8, 255)]);
            let (reduction, smoothing) =
                (random.pick(&Reduction::ALL), random.pick(&[0.0, 0.1, 1.0]));
            Op::Loss(LossOp { axis, reduction, smoothing, ignored, labels })
        }
        5 => Op::Activation(random.pick(&ACTIVATIONS[..3])),
        6 => Op::Activation(random.pick(&ACTIVATIONS)),
        7 => Op::Prelu(bits(random)),
        8 => Op::Concat(axis, shares(random)),
        9 => Op::Split(axis, shares(random)),
        10 if (1..40).contains(&dims[axis]) => Op::Stack(axis),
        11 => Op::Sum(1 + random.below(18)),
        _ => Op::Reorder,
    }
}

fn softmax(random: &mut Random, axis: usize) -> SoftmaxOp {
    let has_forms = random.one_in(2);
    let mut form = || (has_forms && random.one_in(2)).then(|| bits(random) & bits(random));
    let (bias, temperatures, is_causal) = (form(), form(), form().is_some() && axis > 0);
    SoftmaxOp {
        axis,
        is_log: random.one_in(3),
        temperature: random.pick(&[1.0, 0.7, 3.0]),
        limit: match random.below(6) {
            2 => Limit::Both { mask: bits(random) & bits(random), lengths: bits(random) },
            0 => Limit::Mask(bits(random) & bits(random)),
            1 => Limit::Lengths(bits(random)),
            _ => Limit::None,
        },
        causal: is_causal.then(|| random.pick(&[0, 0, 1, 13, 200, usize::MAX])),
        bias,
        temperatures,
    }
}

pub(crate) fn arrangement(random: &mut Random, rank: usize) -> Arrangement {
    let mut speeds = Vec::from_iter(0..rank as i32);
    if random.one_in(2) {
        random.shuffle(&mut speeds);
    }
    Arrangement {
        speeds,
        gap: random.pick(&[0, 0, 0, 1, 3, 5]),
        gapless: random.below(3),
        block: random.one_in(3).then(|| (random.below(rank), 2 << random.below(6))),
        ..Arrangement::plain()
    }
}

fn with_fastest_axes_swapped(mut arrangement: Arrangement, swaps: bool) -> Arrangement {
    let second = arrangement.speeds.len() as i32 - 2;
    for speed in arrangement.speeds.iter_mut().filter(|speed| swaps && **speed == second) {
        *speed += 2;
    }
    arrangement
}

/// A bit for each axis.
fn bits(random: &mut Random) -> u32 {
    random.below(1 << 12) as u32
}
