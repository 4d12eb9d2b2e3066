//! Calls of layers, on tensors of any type, layout and request.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{Backend, Pass};
use onednn_catalog::name::{K, MEAN, VARIANCE, W};
use onednn_catalog::{Fused, Op, Operand, Over, Problem, Random, Scope};

use crate::contexts::{BACKENDS, context};
use crate::cpu::has_tuned_products;
use crate::guarded::Edge;
use crate::operators::generator::arrangement;
use crate::operators::{Arrangement, Case, Request};
use crate::seeds::Tally;

/// Each pass in f32, with a bias and a residual if the layer takes them.
pub fn each_pass(problem: &Problem, arrangement: &Arrangement) -> Vec<Case> {
    let fused = Fused { has_bias: true, has_residual: true, activation: None };
    let problem = problem.clone().fusing(fused);
    let case = |pass| Case::of(&problem, pass).arranged(arrangement, arrangement);
    problem.op.passes().into_iter().map(case).collect()
}

pub fn check_each_pass(problem: &Problem, arrangement: &Arrangement) {
    for case in each_pass(problem, arrangement) {
        case.check(&context(Backend::Auto, 2));
    }
}

/// Runs between protected pages. Only `Backend::OneDnn` may refuse a case, if it lacks the operator.
pub fn layer_call_is_right(random: &mut Random, tally: &mut Tally) {
    let problem = Problem::random_layer(random, Scope::Call);
    tally.record(problem.op.family(), !problem.dims.contains(&0));
    check(problem, true, random);
}

/// The same for a larger attention. Its cases are tallied by how their work is cut.
pub fn attention_call_is_right(random: &mut Random, tally: &mut Tally) {
    let problem = Problem::random_attention(random);
    let keys = problem.tensor(K).expect("attention has keys").dims;
    let family = match (problem.dims[1] / keys[1].max(1) * problem.dims[2], keys[2]) {
        (..=8, ..=256) => "few rows, one block of keys",
        (..=8, _) => "few rows, several blocks",
        (..=128, ..=256) => "one tile, one block",
        (..=128, _) => "one tile, several blocks",
        (_, ..=256) => "several tiles, one block",
        _ => "several tiles, several blocks",
    };
    tally.record(family, !problem.dims.contains(&0) && !keys.contains(&0));
    // oneDNN's reference code takes minutes at these sizes.
    check(problem, has_tuned_products(), random);
}

fn check(problem: Problem, may_take_onednn: bool, random: &mut Random) {
    let backend = if may_take_onednn && (problem.op.is_in_onednn(Pass::Forward) || random.one_in(8))
    {
        random.pick(&BACKENDS)
    } else {
        random.pick(&[Backend::Auto, Backend::Native])
    };
    let any = 1 + random.below(16);
    let threads = random.pick(&[1, 2, 3, 7, any]);
    let case = case(problem, random, backend);
    println!("on {backend} and {threads} threads, {case:?}");
    case.check(&context(backend, threads));
}

/// Any pass of the problem, on tensors of any type, layout and request.
pub fn case(problem: Problem, random: &mut Random, backend: Backend) -> Case {
    let pass = random.pick(&problem.op.passes());
    let (inputs, outputs) = (problem.inputs(pass), problem.outputs(pass));

    let (shared, mixes_types) = (random.pick(&[F32, F32, Bf16, F16]), random.one_in(4));
    let mut data_type = |_| if mixes_types { random.pick(&[F32, Bf16, F16]) } else { shared };
    let [input_types, output_types] =
        [&inputs, &outputs].map(|side| side.iter().map(&mut data_type).collect());

    let shared = match problem.op {
        Op::Attention(_) => {
            let gap = random.pick(&[0, 16, 100]);
            random.pick(&[
                Arrangement::plain(),
                Arrangement::heads_as_columns(gap),
                Arrangement::narrowed(gap),
            ])
        }
        Op::Rotary(_) => random.pick(&[Arrangement::plain(), Arrangement::heads_as_columns(0)]),
        _ => random.pick(&[Arrangement::plain(), Arrangement::channels_last()]),
    };
    let (mixes_layouts, edge) =
        (random.one_in(2), random.pick(&[Edge::End, Edge::End, Edge::Start]));
    let is_batch_norm = matches!(problem.op, Op::Norm(norm) if norm.over == Over::Batch);
    let mut layout = |operand: &Operand, is_input: bool| {
        let (rank, mut own) = (operand.dims.len(), shared.clone());
        if mixes_layouts && rank > 0 && random.one_in(2) {
            own = arrangement(random, rank);
            // Statistics that repeat are not those of x.
            let may_repeat =
                is_input && !(is_batch_norm && matches!(operand.name, MEAN | VARIANCE));
            if may_repeat && random.one_in(6) {
                *if random.one_in(3) { &mut own.slides } else { &mut own.repeats } = random.bits();
            }
        }
        Arrangement { edge: Some(edge), ..own }
    };
    // The references of products, norms and attention do not say where a special value spreads.
    let takes_special_values = backend != Backend::OneDnn
        && problem.tensor(W).is_none()
        && !matches!(problem.op, Op::Norm(_) | Op::Attention(_));
    Case {
        inputs: inputs.iter().map(|input| layout(input, true)).collect(),
        outputs: outputs.iter().map(|output| layout(output, false)).collect(),
        requests: outputs
            .iter()
            .map(|_| Request::ALL[random.pick(&[0, 0, 0, 0, 1, 1, 2])])
            .collect(),
        is_packed: random.one_in(3),
        special_share: random
            .pick(&[None, None, Some(1), Some(30)])
            .filter(|_| takes_special_values),
        input_types,
        output_types,
        problem,
        pass,
    }
}
