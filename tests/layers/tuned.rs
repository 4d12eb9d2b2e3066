//! No layer runs oneDNN's reference code on `Backend::Auto`, whatever the CPU. With AVX2 or later, no dense f32 one
//! does on `Backend::OneDnn` either.

use onednn::DataType::{Bf16, F16, F32, I8, U8};
use onednn::{
    Backend, Convolution, Linear, Operator, PackedWeights, Pass, Pooling, Quantization, Scale,
    Tensor, TensorRef,
};
use onednn_catalog::Pool::{AverageWithPadding, AverageWithoutPadding, Max};
use onednn_catalog::{AttentionOp, Fold, Op, Over, Problem, Slide};
use onednn_test_support::contexts::{context, shared_context};
use onednn_test_support::cpu::{has_avx2, has_avx512, has_tuned_products};
use onednn_test_support::layers::call::each_pass;
use onednn_test_support::notice::not_checked;
use onednn_test_support::operators::{Arrangement, Case, Request};
use onednn_test_support::process::{child_log, current_test, is_child};
use onednn_test_support::tensors::{forward_plan, zeros};

fn problems() -> Vec<Problem> {
    let mut problems = Vec::new();
    let dilated = Slide { dilation: 2, ..Slide::new(3, 1, 2) };
    let both = Slide { stride: 2, ..dilated };
    let slides = [
        Slide::new(1, 1, 0),
        Slide::new(1, 2, 0),
        Slide::new(3, 1, 1),
        Slide::new(3, 2, 1),
        dilated,
        both,
    ];
    for (rank, slide) in (1..=3).flat_map(|rank| slides.map(|slide| (rank, slide))) {
        let (x, slides) =
            (|channels| [vec![2, channels], vec![5; rank]].concat(), vec![slide; rank]);
        for (inputs, outputs, groups) in
            [(3, 8, 1), (16, 17, 1), (12, 12, 12), (4, 8, 4), (6, 9, 3)]
        {
            problems.push(Problem::convolution(&x(inputs), outputs, groups, &slides));
        }
        let algorithms = [Max, AverageWithPadding, AverageWithoutPadding];
        problems.extend(algorithms.map(|algorithm| Problem::pooling(algorithm, &x(5), &slides)));
    }
    for (a, b) in [
        ([1, 1, 9], [1, 9, 1]),
        ([1, 5, 9], [1, 9, 7]),
        ([3, 5, 9], [1, 9, 7]),
        ([3, 5, 1], [3, 1, 7]),
    ] {
        problems.push(Problem::matmul(&a, &b));
    }
    for x in [vec![3, 19], vec![3, 19, 5], vec![3, 19, 1, 1], vec![2, 19, 3, 5]] {
        problems.extend(Over::each(1).map(|over| Problem::norm(over, &x)));
        problems.push(Problem::linear(&x, x[x.len() - 1]));
        for (fold, axis) in [(Fold::Sum, 0), (Fold::Mean, 1), (Fold::Max, -1)] {
            problems.push(Problem::reduction(fold, &x, &[axis]));
        }
    }
    problems
}

#[track_caller]
fn check_on_auto(call: &Case, threads: usize) {
    let plan = call.check(&context(Backend::Auto, threads)).expect("`Auto` refuses nothing");
    assert!(!plan.implementation().contains("ref"), "{call:?}: {plan:?}");
}

#[test]
fn auto_runs_no_reference_code_for_floats() {
    let attention = [1, 40, 200].map(|queries| AttentionOp::new(1, 70, 8).on([1, 1, queries, 8]));
    let types = [F32, Bf16, F32, F16, F32].into_iter().cycle();
    for (problem, data_type) in problems().into_iter().chain(attention).zip(types) {
        for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
            for call in each_pass(&problem, &arrangement) {
                check_on_auto(&call.typed(data_type), 2);
            }
        }
    }
}

#[test]
fn auto_runs_no_reference_code_for_integers() {
    let auto = shared_context(Backend::Auto);
    let check = |layer: &dyn Operator, x: &Tensor, w: TensorRef<'_>, y: &[usize]| {
        let mut y = Tensor::zeros(y, x.data_type()).unwrap();
        let plan = layer.plan(Pass::Forward, &[x.view(), w], &[y.overwrite()]).unwrap();
        assert!(!plan.implementation().contains("ref"), "{plan:?}");
    };
    let bytes = |dims: &[usize], data_type| Tensor::zeros(dims, data_type).unwrap();
    let (unsigned, signed) = (Scale::new(1.0, 0_u8), Scale::new(1.0, 0_i8));
    let (linear, convolution) = (Linear::new().context(auto), Convolution::new().context(auto));
    for rows in [1, 200] {
        let layer = linear.quantized(unsigned, signed).output(unsigned);
        check(&layer, &bytes(&[rows, 64], U8), bytes(&[96, 64], I8).view(), &[rows, 96]);
        for quantization in [Quantization::Int8, Quantization::Int4] {
            let w = PackedWeights::quantized(zeros(&[96, 64]), quantization).unwrap();
            check(&linear, &zeros(&[rows, 64]), w.view(), &[rows, 96]);
        }
    }
    for groups in [1, 32] {
        let layer = convolution.groups(groups).quantized(unsigned, signed).output(unsigned);
        let w = bytes(&[32, 32 / groups, 3, 3], I8);
        check(&layer, &bytes(&[1, 32, 9, 9], U8), w.view(), &[1, 32, 7, 7]);
    }
}

/// Where oneDNN has no tuned code, these cross the edges of our kernel's blocks, panels and runs of terms.
#[test]
fn auto_runs_no_reference_code_for_large_products_in_any_layout() {
    let problems = [
        Problem::linear(&[150, 261], 19),
        Problem::linear(&[7, 9], 275),
        Problem::matmul(&[2, 1, 27, 33], &[1, 3, 33, 50]),
    ];
    let mut variants = [F32, Bf16, F16].into_iter().cycle().zip([1, 7].into_iter().cycle());
    for (problem, arrangement) in
        problems.iter().flat_map(|it| Arrangement::all().into_iter().map(move |each| (it, each)))
    {
        let (data_type, threads) = variants.next().unwrap();
        for call in each_pass(problem, &arrangement) {
            let request = if threads > 1 { Request::Accumulate } else { Request::Overwrite };
            check_on_auto(&call.typed(data_type).request(request), threads);
        }
    }
}

#[test]
fn usual_products_are_onednns_exactly_where_it_has_tuned_code() {
    let convolution = Problem::convolution(&[2, 16, 7, 7], 16, 1, &[Slide::new(3, 1, 1); 2]);
    for problem in [convolution, Problem::linear(&[20, 48], 32)] {
        for call in each_pass(&problem, &Arrangement::channels_last()) {
            let plan = call.check(&context(Backend::Auto, 2)).expect("`Auto` refuses nothing");
            let is_ours = plan.implementation().contains("native:matmul");
            assert_eq!(is_ours, !has_tuned_products(), "{call:?}: {plan:?}");
        }
    }
}

/// oneDNN's own log tells of every primitive that runs, the reorders around a layer too.
#[test]
fn no_pass_of_a_dense_f32_layer_runs_reference_code() {
    if !has_avx2() {
        return not_checked("generated code for the layers, which needs AVX2");
    }
    if is_child() {
        for problem in problems() {
            // oneDNN has no other code for a dilated pooling.
            let is_dilated =
                matches!(problem.op, Op::Pooling(_)) && problem.op.slides()[0].dilation > 1;
            for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
                for call in each_pass(&problem, &arrangement) {
                    call.check(&context(Backend::Auto, 2));
                    if !is_dilated {
                        call.check(&context(Backend::OneDnn, 2));
                    }
                }
            }
        }
        return;
    }
    let log = child_log(&current_test(), &["ONEDNN_VERBOSE=profile_exec"]);
    let runs = Vec::from_iter(log.lines().filter(|line| line.contains(",exec,cpu,")));
    let slow = Vec::from_iter(runs.iter().filter(|line| line.contains(",ref")).copied());
    assert!(runs.len() > 1_000, "{log}");
    assert!(slow.is_empty(), "{}", slow.join("\n"));
}

/// That reorder takes twenty times as long as a small convolution.
#[test]
fn weights_of_a_type_that_the_cpu_lacks_are_not_widened_by_onednns_generic_reorder() {
    if !has_avx2() || has_avx512() {
        return not_checked("the reorders of a CPU that has only AVX2");
    }
    for data_type in [Bf16, F16] {
        let [x, w] =
            [[1, 32, 8, 8], [32, 32, 3, 3]].map(|dims| Tensor::zeros(&dims, data_type).unwrap());
        let plan = forward_plan(Convolution::new(), &[x.view(), w.view()], &[1, 32, 6, 6]);
        assert!(!plan.implementation().contains("simple:any"), "{}", plan.implementation());
    }
}

#[test]
fn a_plan_says_if_any_of_it_is_reference_code() {
    let is_reference = |kernel| {
        let pooling = Pooling::max(&[kernel]).stride(&[1]).context(shared_context(Backend::OneDnn));
        let plan = forward_plan(pooling, &[zeros(&[1, 1, kernel + 1]).view()], &[1, 1, 2]);
        plan.reason().contains("only reference code")
    };
    assert!(is_reference(4_999));
    assert!(!has_avx2() || !is_reference(3));
}
