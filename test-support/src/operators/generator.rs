//! Random calls, and what must hold for each. The fuzzer runs these too.

use onednn::DataType::F32;
use onednn_catalog::array::volume;
use onednn_catalog::{Class, Op, Problem, Random};

use super::{Arrangement, Case, Request, flaw, types_of};
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;
use crate::seeds::Tally;

/// Runs on every backend, between protected pages.
pub fn call_is_right(random: &mut Random, tally: &mut Tally) {
    let (case, edge) = (case(random), random.pick(&[Edge::End, Edge::Start]));
    println!("{case:?}");
    let ran_on_all = case.check_between_guards(&CONTEXTS.each_ref(), &[edge]);
    // Only `Backend::OneDnn` may refuse, and it lacks some operators altogether.
    let Problem { op, dims } = &case.problem;
    tally.record(op.family(), (ran_on_all || !op.is_in_onednn(case.pass)) && !dims.contains(&0));
}

pub fn flawed_call_is_refused(random: &mut Random, tally: &mut Tally) {
    let case = case(random);
    println!("{case:?}");
    tally.record(case.problem.op.family(), flaw::is_refused(case, random));
}

pub fn case(random: &mut Random) -> Case {
    let problem @ Problem { op, dims } = &Problem::random_operator(random);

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
    if volume(dims) <= 1_500 && random.one_in(4) {
        let input = &mut inputs[random.below(3)];
        *if random.one_in(3) { &mut input.slides } else { &mut input.repeats } = random.bits();
    }

    let choices = types_of(op);
    let shared = if random.one_in(2) { random.pick(choices) } else { F32 };
    let converts = (*op == Op::Reorder || op.class() != Class::Copy) && random.one_in(2);
    let mut types = || {
        // A reorder has one tensor on each side, and may be refused for just those two types.
        let count = if *op == Op::Reorder { 1 } else { 3 };
        Vec::from_iter((0..count).map(|_| if converts { random.pick(choices) } else { shared }))
    };
    let (input_types, output_types) = (types(), types());
    Case {
        requests: (0..3).map(|_| Request::ALL[random.below(5) / 2]).collect(),
        input_types,
        output_types,
        inputs,
        outputs,
        ..Case::of(problem, random.pick(&op.passes()))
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
