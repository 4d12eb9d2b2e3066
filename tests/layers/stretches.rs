//! Sizes at which a layer cuts its rows, its sums or its threads' work in another way. Random cases are too small for them.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{Backend, Pass};
use onednn_catalog::Pool::{AverageWithPadding, Max};
use onednn_catalog::{Border, Fold, Over, Problem, Slide};
use onednn_test_support::contexts::context;
use onednn_test_support::layers::call::{check_each_pass, each_pass};
use onednn_test_support::operators::{Arrangement, Case, Request};

fn both_layouts() -> [Arrangement; 2] {
    [Arrangement::plain(), Arrangement::channels_last()]
}

fn check_in_both_layouts(problem: &Problem) {
    both_layouts().iter().for_each(|arrangement| check_each_pass(problem, arrangement));
}

#[test]
fn a_padded_line_is_right_in_its_interior_and_in_both_margins() {
    for border in [Border::Reflect, Border::Replicate, Border::Constant(2.5)] {
        for (width, margins) in [(64, [1, 1]), (67, [0, 3]), (131, [45, 22]), (150, [-9, 40])] {
            let problem = Problem::pad(border, &[1, 3, 11, width], &[margins, [5, 2]].concat());
            for case in both_layouts().iter().flat_map(|it| each_pass(&problem, it)) {
                for data_type in [F32, Bf16, F16] {
                    case.clone().typed(data_type).check(&context(Backend::Auto, 2));
                }
            }
        }
    }
}

#[test]
fn many_rows_are_folded_in_turns_whatever_their_length() {
    for channels in [40, 70, 530] {
        for pool in [Max, AverageWithPadding] {
            check_in_both_layouts(&Problem::pooling(
                pool,
                &[1, channels, 75],
                &[Slide::new(37, 37, 0)],
            ));
        }
        for fold in [Fold::Sum, Fold::Max, Fold::LogSumExp] {
            check_each_pass(
                &Problem::reduction(fold, &[2, 75, channels], &[1]),
                &Arrangement::plain(),
            );
        }
    }
}

/// Three images stay with one thread each on 1 or 3 threads, and are shared on 2 or 5.
#[test]
fn a_group_norm_is_right_whether_or_not_its_images_divide_among_the_threads() {
    let problem = Problem::norm(Over::Groups(4), &[3, 36, 40, 41]);
    for case in each_pass(&problem, &Arrangement::channels_last()) {
        for (threads, data_type) in [(1, F32), (2, F32), (3, F32), (3, Bf16), (5, Bf16)] {
            case.clone().typed(data_type).check(&context(Backend::Auto, threads));
        }
    }
}

/// The windows divide among all the threads, among some of them, or not at all.
#[test]
fn the_threads_shares_of_a_weight_gradient_add_up() {
    let mut requests = Request::ALL.into_iter().cycle();
    for (images, len) in [(2, 1_200), (1, 2_402), (1, 2_411)] {
        let problem = Problem::convolution(&[images, 16, len], 64, 1, &[Slide::new(5, 1, 2)]);
        for arrangement in both_layouts() {
            for (threads, data_type) in [(2, F32), (3, F32), (5, F32), (3, Bf16)] {
                let case =
                    Case::of(&problem, Pass::BackwardWeights).arranged(&arrangement, &arrangement);
                case.typed(data_type)
                    .request(requests.next().unwrap())
                    .check(&context(Backend::Auto, threads));
            }
        }
    }
}

#[test]
fn a_weight_gradient_with_long_pixels_is_right() {
    let problem = Problem::convolution(&[2, 32, 32, 32], 64, 1, &[Slide::new(3, 2, 1); 2]);
    for arrangement in both_layouts() {
        let case = Case::of(&problem, Pass::BackwardWeights).arranged(&arrangement, &arrangement);
        case.check(&context(Backend::Auto, 2));
    }
}
