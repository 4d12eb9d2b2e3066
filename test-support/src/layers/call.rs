//! Calls of layers, on tensors of any type, layout and request.

use onednn::Backend;
use onednn::DataType::{Bf16, F16, F32};
use onednn_catalog::name::{MEAN, VARIANCE};
use onednn_catalog::{Fused, Op, Operand, Over, Problem, Random, Scope};

use crate::contexts::{BACKENDS, context};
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

/// Runs between protected pages. No case may be refused.
pub fn layer_call_is_right(random: &mut Random, tally: &mut Tally) {
    let (backend, threads) = (random.pick(&BACKENDS), random.pick(&[1, 2, 3, 7]));
    let case = case(random, backend);
    println!("on {backend} and {threads} threads, {case:?}");
    case.check(&context(backend, threads));
    tally.record(case.problem.op.family(), !case.problem.dims.contains(&0));
}

fn case(random: &mut Random, backend: Backend) -> Case {
    let problem = Problem::random_layer(random, Scope::Call);
    let pass = random.pick(&problem.op.passes());
    let (inputs, outputs) = (problem.inputs(pass), problem.outputs(pass));

    let (shared, mixes_types) = (random.pick(&[F32, F32, Bf16, F16]), random.one_in(4));
    let mut data_type = |_| if mixes_types { random.pick(&[F32, Bf16, F16]) } else { shared };
    let [input_types, output_types] =
        [&inputs, &outputs].map(|side| side.iter().map(&mut data_type).collect());

    let shared = random.pick(&[Arrangement::plain(), Arrangement::channels_last()]);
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
    let takes_special_values =
        backend != Backend::OneDnn && matches!(problem.op, Op::Pooling(_) | Op::Reduce(_));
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
