//! Operator × direction × element type × input format × output format × request × backend.

use std::io::Write;

use fastrand::Rng;
use onednn::DataType::{self, *};

use crate::support::{ACTIVATIONS, Arrangement, CONTEXTS, Case, Limit, Op, Request};

const FLOATS: [DataType; 4] = [F32, Bf16, F16, F64];
const NUMBERS: [DataType; 7] = [F32, Bf16, F16, F64, I8, U8, I32];

fn operators() -> Vec<Op> {
    let softmax =
        |axis, is_log, temperature, limit| Op::Softmax { axis, is_log, temperature, limit };
    let mut operators = vec![
        Op::softmax(1, false),
        Op::softmax(3, true),
        softmax(0, false, 0.7, Limit::None),
        softmax(1, true, 2.5, Limit::None),
        softmax(1, false, 1.0, Limit::Mask(0b0001)),
        softmax(3, true, 0.7, Limit::Mask(0b0010)),
        softmax(2, false, 1.0, Limit::Lengths(0)),
        softmax(1, true, 1.0, Limit::Lengths(0b0100)),
        Op::Prelu(0b1111),
        Op::Prelu(0b1101),
        Op::Prelu(0),
        Op::Concat(1, vec![3, 0, 8, 8]),
        Op::Split(3, vec![1, 2]),
        Op::Stack(0),
        Op::Sum(3),
        Op::Reorder,
    ];
    operators.extend(ACTIVATIONS.map(Op::Activation));
    operators
}

#[test]
fn every_combination_matches_the_reference_and_stays_inside_its_view() {
    // 19 channels are no multiple of either block.
    const DIMS: [usize; 4] = [2, 19, 2, 3];
    let mut cases = Vec::new();
    for op in operators() {
        for &pass in op.passes() {
            let has_requests = op.replaced(pass).is_none() || matches!(op, Op::Prelu(_));
            for &data_type in if op.only_copies() { &NUMBERS[..] } else { &FLOATS } {
                for &request in if has_requests { &Request::ALL[..] } else { &[Request::Overwrite] }
                {
                    cases.push(Case::new(&op, pass, &DIMS).typed(data_type).request(request));
                }
            }
        }
    }
    let (mut computed, mut unsupported) = (0, 0);
    for case in cases {
        for input in &Arrangement::all() {
            for output in &Arrangement::all() {
                let case = case.clone().arranged(input, output);
                for context in CONTEXTS.iter() {
                    *if case.check(context).is_some() {
                        &mut computed
                    } else {
                        &mut unsupported
                    } += 1;
                }
            }
        }
    }
    // Past the test runner's capture, so that the count always shows.
    let total = computed + unsupported;
    writeln!(
        std::io::stdout(),
        "ran {total} combinations, of which Backend::OneDnn refused {unsupported}"
    )
    .unwrap();
}

#[test]
fn reorder_converts_between_every_two_types() {
    for from in NUMBERS {
        for to in NUMBERS {
            for request in [Request::Overwrite, Request::Accumulate] {
                for output in &Arrangement::all() {
                    let case = Case::new(&Op::Reorder, onednn::Pass::Forward, &[2, 19, 9])
                        .arranged(&Arrangement::plain(), output);
                    let case = Case {
                        input_types: vec![from],
                        output_types: vec![to],
                        ..case.request(request)
                    };
                    CONTEXTS.iter().for_each(|context| drop(case.check(context)));
                }
            }
        }
    }
}

#[test]
fn random_mixes_of_dims_types_layouts_and_requests_match_the_reference() {
    let rounds =
        std::env::var("ONEDNN_RS_TEST_ROUNDS").map_or(2_000, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let case = random_case(&mut Rng::with_seed(seed));
        CONTEXTS.iter().for_each(|context| drop(case.check(context)));
    }
}

fn random_case(rng: &mut Rng) -> Case {
    let rank = rng.usize(1..=5);
    // One case in twenty is large enough for several tiles and threads.
    let mut room = if rng.u8(..20) == 0 { 60_000 } else { 1_500 };
    let mut dims: Vec<usize> = (0..rank)
        .map(|_| {
            let limit = [1, 4, 20, 70, room][rng.usize(..5)];
            let dim = rng.usize(1..=limit.min(room));
            room /= dim;
            dim
        })
        .collect();
    rng.shuffle(&mut dims);
    let axis = rng.usize(..rank);
    let shares = |rng: &mut Rng| {
        (0..rng.usize(1..=5)).map(|part| rng.usize(usize::from(part == 0)..4)).collect()
    };
    let op = match rng.u8(..12) {
        0..=4 => {
            let limit = [
                Limit::None,
                Limit::None,
                Limit::Mask(rng.u32(..) & rng.u32(..)),
                Limit::Lengths(rng.u32(..)),
            ][rng.usize(..4)];
            Op::Softmax {
                axis,
                is_log: rng.bool(),
                temperature: [1.0, 0.7, 3.0][rng.usize(..3)],
                limit,
            }
        }
        5 => Op::Activation(ACTIVATIONS[rng.usize(..3)]),
        6 => Op::Activation(ACTIVATIONS[rng.usize(..ACTIVATIONS.len())]),
        7 => Op::Prelu(rng.u32(..)),
        8 => Op::Concat(axis, shares(rng)),
        9 if dims[axis] < 40 => Op::Stack(axis),
        10 => Op::Sum(rng.usize(1..=18)),
        _ => Op::Reorder,
    };
    let arrangement = |rng: &mut Rng| Arrangement {
        speeds: (0..if rng.bool() { rank } else { 0 }).map(|_| rng.i32(..)).collect(),
        gap: [0, 0, 1, 5][rng.usize(..4)],
        block: (rng.u8(..3) == 0).then(|| (rng.usize(..rank), 2 << rng.usize(..5))),
    };
    let (mixes_layouts, mixes_types) = (
        rng.bool(),
        rng.bool()
            && matches!(op, Op::Softmax { .. } | Op::Activation(_) | Op::Sum(_) | Op::Prelu(_)),
    );
    let (shared_layout, shared_type) =
        (arrangement(rng), [F32, F32, F32, Bf16, F16, F64][rng.usize(..6)]);
    let layouts = |rng: &mut Rng| {
        (0..3)
            .map(|_| if mixes_layouts { arrangement(rng) } else { shared_layout.clone() })
            .collect()
    };
    let types = |rng: &mut Rng| {
        (0..3).map(|_| if mixes_types { FLOATS[rng.usize(..4)] } else { shared_type }).collect()
    };
    Case {
        pass: op.passes()[rng.usize(..op.passes().len())],
        op,
        dims,
        input_types: types(rng),
        output_types: types(rng),
        inputs: layouts(rng),
        outputs: layouts(rng),
        requests: (0..3).map(|_| Request::ALL[rng.usize(..5) / 2]).collect(),
    }
}
