//! Convolutions and products in which oneDNN's generated code crashes, hangs, or gives a wrong result.

use onednn::DataType::{self, Bf16, F16, F32};
use onednn::primitive::Role::{self, DiffSrc, DiffWeights, Dst, Src, Weights};
use onednn::primitive::{Binary, MemoryDesc, PostOp};
use onednn::{Backend, Pass};
use onednn_catalog::name::{DY, X};
use onednn_catalog::{Fused, Problem, Slide};
use onednn_test_support::contexts::context;
use onednn_test_support::layers::poison::Poison;
use onednn_test_support::layers::primitive::LayerCase;
use onednn_test_support::operators::{Arrangement, Case};
use onednn_test_support::primitive::{row_major, tagged};
use onednn_test_support::process::isolated_under;

fn dilated(slide: Slide, dilation: usize) -> Slide {
    Slide { dilation, ..slide }
}

/// A type that the CPU lacks is refused, and the operator then goes by way of f32.
#[track_caller]
fn check_unless_lacking(case: &LayerCase) {
    if let Err(error) = case.try_check() {
        assert!(error.to_string().contains("on this CPU"), "{error}");
    }
}

/// As a primitive and as an operator, with an infinity at a position of the first factor.
#[track_caller]
fn check(problem: &Problem, output: Role, data_type: DataType, poisoned: usize) {
    let mut case = LayerCase::new(problem.clone(), output, "any");
    [Src(0), Weights, Dst].into_iter().for_each(|role| case.set(role, data_type, "any"));
    let input = if output == DiffSrc { DY } else { X };
    for (threads, position) in [(1, None), (2, Some(poisoned)), (9, Some(poisoned))] {
        case.poison = position.map(|position| Poison { input, position, value: f64::INFINITY });
        check_unless_lacking(&LayerCase { threads, ..case.clone() });
    }
    let pass = match output {
        Dst => Pass::Forward,
        DiffSrc => Pass::BackwardData,
        _ => Pass::BackwardWeights,
    };
    let problem = problem.clone().fusing(Fused { has_residual: true, ..Fused::default() });
    for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
        let call = Case::of(&problem, pass).typed(data_type).arranged(&arrangement, &arrangement);
        call.check(&context(Backend::Auto, 2));
    }
}

#[test]
fn a_kernel_may_be_deeper_than_a_depth_of_1() {
    for (channels, outputs) in [(2, 4), (4, 4), (32, 32)] {
        let problem =
            Problem::convolution(&[1, channels, 1, 4, 4], outputs, 2, &[Slide::new(3, 1, 1); 3]);
        check(&problem, Dst, Bf16, 0);
    }
}

#[test]
fn dw_takes_its_stride_in_a_wide_padding() {
    let slide = dilated(Slide::new(11, 3, 15), 3);
    for data_type in [F32, Bf16, F16] {
        check(&Problem::convolution(&[1, 8, 96], 8, 1, &[slide]), DiffWeights, data_type, 0);
        let problem = Problem::convolution(&[1, 16, 3, 96], 16, 1, &[Slide::new(1, 1, 0), slide]);
        check(&problem, DiffWeights, data_type, 0);
    }
    let slides = [Slide::new(7, 2, 3), Slide::new(1, 1, 0), Slide::new(1, 1, 0)];
    check(&Problem::convolution(&[1, 7, 7, 1, 1], 7, 1, &slides), DiffWeights, F32, 0);
}

#[test]
fn an_infinity_stays_out_of_the_windows_beside_it() {
    for (channels, groups) in [(3, 1), (6, 2), (17, 1)] {
        let problem =
            Problem::convolution(&[1, channels, 4], channels, groups, &[Slide::new(1, 2, 0)]);
        check(&problem, Dst, Bf16, 1);
        check(&problem, DiffSrc, Bf16, 1);
    }
    check(&Problem::convolution(&[1, 34, 26, 4], 4, 1, &[Slide::new(1, 1, 0); 2]), Dst, Bf16, 5);
    let slides = [Slide::new(5, 1, 0), Slide::new(3, 1, 1)];
    check(&Problem::convolution(&[1, 4, 10, 64], 10, 1, &slides), Dst, Bf16, 46);
    for (x, outputs) in [([1, 16, 5, 28], 73), ([1, 32, 5, 7], 32)] {
        let problem = Problem::convolution(&x, outputs, 1, &[Slide::new(1, 1, 0); 2]);
        check(&problem, DiffWeights, Bf16, 7);
    }
}

#[test]
fn many_windows_of_an_odd_number_of_channels_run_on_pairs() {
    for (x, outputs) in [([1, 3, 66, 64], 16), ([2, 1, 50, 47], 5), ([1, 17, 70, 70], 32)] {
        check(&Problem::convolution(&x, outputs, 1, &[Slide::new(3, 2, 1); 2]), Dst, Bf16, 1);
    }
}

/// No generated code is trusted with such a kernel, so the depthwise kernels are the next choice.
#[test]
fn a_long_filter_of_one_channel_is_right_in_any_layout() {
    let problem = Problem::convolution(&[1, 1, 1100], 1, 1, &[Slide::new(131, 1, 65)]);
    for arrangement in Arrangement::all() {
        let call = Case::of(&problem, Pass::Forward).typed(Bf16);
        call.arranged(&arrangement, &arrangement).check(&context(Backend::Auto, 2));
    }
}

#[test]
fn an_odd_sum_ends_with_its_row() {
    for (gap, terms) in [(0, 131), (3, 513)] {
        let mut case = LayerCase::new(Problem::matmul(&[48, terms], &[terms, 128]), Dst, "ab");
        [Weights, Dst].into_iter().for_each(|role| case.set(role, Bf16, "ab"));
        case.descs
            .insert(Src(0), MemoryDesc::strided(&[48, terms], Bf16, &[terms + gap, 1]).unwrap());
        check_unless_lacking(&case);
    }
}

#[test]
fn a_kernel_may_be_longer_than_its_input() {
    let causal = Slide { after: 0, ..Slide::new(79, 2, 78) };
    let problem = Problem::convolution(&[1, 9, 8, 22], 18, 9, &[Slide::new(1, 1, 0), causal]);
    check(&problem, DiffSrc, Bf16, 0);
    let slides = [Slide::new(31, 1, 15), Slide::new(1, 1, 0)];
    check(&Problem::convolution(&[1, 16, 16, 4], 3, 1, &slides), DiffWeights, F32, 0);
}

#[test]
fn a_wide_depthwise_kernel_is_planned_in_finite_time() {
    let slides = [Slide::new(3, 1, 0), Slide::new(24, 1, 0)];
    check(&Problem::convolution(&[2, 15, 3, 127], 15, 15, &slides), Dst, Bf16, 0);
}

#[test]
fn a_sum_is_added_once_where_the_padding_equals_what_no_window_reads() {
    isolated_under(&[&[], &["ONEDNN_MAX_CPU_ISA=AVX2"]], || {
        let slides = [Slide::new(1, 2, 0), Slide::new(7, 7, 3)];
        let mut case =
            LayerCase::new(Problem::convolution(&[6, 15, 4, 14], 30, 15, &slides), Dst, "any");
        case.post_ops.push(PostOp::sum(0.5));
        case.check();
    });
}

#[test]
fn a_post_op_is_not_read_past_its_end_where_groups_do_not_fill_a_vector() {
    for (inputs, outputs) in [(8, 48), (4, 48), (8, 8), (4, 4), (16, 24), (16, 16)] {
        let slides = [Slide::new(7, 3, 3)];
        let problem = Problem::convolution(&[1, 2 * inputs, 14], 2 * outputs, 2, &slides);
        for (tag, dims) in [("any", [1, 2 * outputs, 1]), ("acb", [1, 2 * outputs, 5])] {
            let mut case = LayerCase::new(problem.clone(), Dst, tag);
            case.set(Weights, F32, "any");
            case.post_ops.push(PostOp::Binary(Binary::Max, tagged(&dims, "acb")));
            case.check();
        }
    }
}

#[test]
fn a_post_op_is_found_beside_a_result_that_is_permuted_or_has_gaps() {
    for strides in [[2055, 1027, 513, 1], [512, 2048, 4096, 1]] {
        let mut case =
            LayerCase::new(Problem::matmul(&[1, 1, 2, 17], &[4, 2, 17, 512]), Dst, "abcd");
        case.descs.insert(Dst, MemoryDesc::strided(&[4, 2, 2, 512], F32, &strides).unwrap());
        case.post_ops.push(PostOp::Binary(Binary::Add, row_major(&[1, 1, 1, 512])));
        LayerCase { threads: 8, ..case }.check();
    }
}

/// Arm's generators get each of these wrong with SVE of some length.
#[test]
fn long_strides_and_a_single_channel_are_right() {
    let strided = Problem::convolution(&[2, 130, 28], 32, 2, &[Slide::new(3, 16, 1)]);
    let mut case = LayerCase::new(strided, DiffSrc, "acb");
    case.poison = Some(Poison { input: DY, position: 0, value: f64::NAN });
    case.check();

    let deep = Problem::convolution(&[1, 64, 3, 15, 4], 17, 1, &[Slide::new(2, 3, 1); 3]);
    LayerCase { threads: 13, ..LayerCase::new(deep, DiffWeights, "any") }.check();

    let single = Problem::convolution(&[2, 1, 52, 8], 1, 1, &[Slide::new(3, 2, 0); 2]);
    let mut case = LayerCase::new(single, Dst, "any");
    case.set(Weights, F32, "abcd");
    case.check();
}
