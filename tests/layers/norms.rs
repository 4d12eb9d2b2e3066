//! What holds for each kind of norm, as a primitive and as an operator.

use onednn::DataType::{Bf16, F16, F32, F64, I32, U8};
use onednn::Pass::{Backward, Forward, ForwardInPlace, ForwardTraining};
use onednn::primitive::Role::{Mean, Src, Variance};
use onednn::primitive::{Argument, Memory, Normalization, Operation};
use onednn::{
    Backend, BatchNorm, GroupNorm, Input, LayerNorm, Operator, Output, Result, RmsNorm, TensorRef,
};
use onednn_catalog::{Array, NormOp, Op, Over, Problem};
use onednn_test_support::contexts::context;
use onednn_test_support::layers::call::check_each_pass;
use onednn_test_support::operators::{Arrangement, Fixture, Sample};
use onednn_test_support::primitive::{
    describe, execute, primitive, row_major, stream, strided, tagged,
};
use onednn_test_support::tensors::{ones, values};

use crate::contracts::assert_refused;
use crate::onednn_backend::{IMAGES, passes_with_our_kernels};
use crate::refusals::{self, distinct};
use crate::repeated::assert_each_had_its_own_plan;

const NORMS: [Normalization; 3] =
    [Normalization::batch(1e-5), Normalization::layer(1e-5), Normalization::rms(1e-5)];

#[test]
fn a_norm_above_rank_5_is_refused_as_a_primitive_and_merged_by_the_operator() {
    let dims = [2, 3, 2, 2, 2, 3];
    for norm in NORMS {
        let x = row_major(&dims);
        assert_refused("rank 6", &Operation::normalization_forward(norm, &x, &x));
    }
    for over in [Over::Batch, Over::Layer(1), Over::Rms(2)] {
        check_each_pass(&Problem::norm(over, &dims), &Arrangement::plain());
    }
}

#[test]
fn a_norm_with_gaps_or_two_layouts_is_refused() {
    let (rows, columns) = (row_major(&[4, 8]), tagged(&[4, 8], "ba"));
    let gapped = strided(&[4, 8], &[9, 1]);
    for norm in NORMS {
        assert_refused("has gaps", &Operation::normalization_forward(norm, &gapped, &gapped));
        assert_refused("laid out as", &Operation::normalization_forward(norm, &rows, &columns));
        let frozen = norm.given_statistics();
        assert_refused(
            "laid out as",
            &Operation::normalization_backward(frozen, &rows, &columns, &rows),
        );
    }
}

#[test]
fn the_statistics_follow_from_the_source() {
    let x = tagged(&[2, 3, 4], "bac");
    for (norm, dims) in NORMS.into_iter().zip([&[3][..], &[2, 3], &[2, 3]]) {
        let desc = describe(&Operation::normalization_forward(norm.training(), &x, &x)).unwrap();
        assert_eq!(desc.desc(Variance), Some(&row_major(dims)));
        assert_eq!(desc.desc(Mean).is_none(), norm == NORMS[2]);
    }
}

#[test]
fn the_whole_gradient_of_an_rms_norm_is_left_to_the_operator() {
    let (x, rms) = (row_major(&[3, 19]), Normalization::rms(1e-5));
    assert_refused("wrongly takes a mean", &Operation::normalization_backward(rms, &x, &x, &x));
    check_each_pass(&Problem::norm(Over::Rms(1), &[3, 19]), &Arrangement::plain());
}

#[test]
fn the_groups_of_a_norms_gradient_start_with_a_block_of_rows() {
    let blocked_rows = Arrangement { block: Some((0, 8)), ..Arrangement::plain() };
    for over in [Over::Layer(1), Over::Rms(1)] {
        check_each_pass(&Problem::norm(over, &[200, 8]), &blocked_rows);
    }
}

#[test]
fn an_operator_gives_the_same_in_place() {
    let x = Array::from_fn(&[2, 19, 3, 19], |at| {
        (at.iter().fold(0, |i, at| 5 * i + at) * 7 % 23) as f64 / 4.0
    });
    let vector = Vec::from_iter((0..19).map(|index| (index * 7 % 23) as f32 / 4.0));
    let statistics = [vector.tensor().unwrap(); 2];
    let norms: [(&dyn Operator, &[TensorRef<'_>]); 4] = [
        (&BatchNorm::new(0.5).scale(&vector).shift(&vector), &statistics),
        (&LayerNorm::new(0.5).scale(&vector), &[]),
        (&LayerNorm::new(0.5).last_axes(3), &[]),
        (&RmsNorm::new(0.5).scale(&vector), &[]),
    ];
    for ((norm, statistics), data_type) in
        norms.into_iter().flat_map(|it| [F32, Bf16, F16].map(|t| (it, t)))
    {
        for arrangement in Arrangement::all() {
            let [mut first, mut second] =
                [(); 2].map(|()| Fixture::holding(&x, data_type, &arrangement));
            let inputs = [&[first.view()], statistics].concat();
            norm.run(Forward, &inputs, &mut [second.view_mut().into()]).unwrap();
            norm.run(ForwardInPlace, statistics, &mut [first.view_mut().into()]).unwrap();
            assert_eq!(first.read(), second.read(), "{norm:?}, {data_type}, {arrangement:?}");
            assert!(first.surroundings_are_right());
        }
    }
}

#[test]
fn a_primitive_gives_the_same_in_place() {
    for norm in NORMS {
        let mut x = Vec::from_iter((0..95).map(|index| (index * 7 % 23) as f32 / 4.0));
        let (desc, mut y) = (row_major(&[5, 19]), vec![0.0_f32; 95]);
        let forward = primitive(&Operation::normalization_forward(norm, &desc, &desc));
        execute(&forward, &x, &mut y).unwrap();
        let mut both = Memory::borrowed_mut(&mut x, &desc).unwrap();
        forward.execute(&mut stream(), [Argument::in_place(Src(0), &mut both)]).unwrap();
        assert_eq!(x, y);
    }
}

#[test]
fn squares_past_the_range_of_f32_are_normalised() {
    let x = Array::from_fn(&[2, 400], |at| [1e25, 1e-25][at[0]] * [1.0, -1.0][at[1] % 2]);
    let x = Fixture::plain(&x, F32);
    for y in [
        GroupNorm::new(4, 0.0).apply(&x),
        LayerNorm::new(0.0).apply(&x),
        RmsNorm::new(0.0).apply(&x),
    ] {
        assert!(values(&y.unwrap()).iter().all(|y| (y.abs() - 1.0).abs() <= 1e-6));
    }
}

#[test]
fn onednn_normalises_a_long_group_on_any_cpu_and_in_either_layout() {
    let x = Array::from_fn(&[1, 8, 150, 200], |at| [3.0, -1.0][at[3] % 2]);
    let context = context(Backend::OneDnn, 2);
    for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
        let y =
            GroupNorm::new(2, 0.0).context(&context).apply(Fixture::holding(&x, F32, &arrangement));
        let expected = x.values.iter().map(|x| x.signum());
        assert!(values(&y.unwrap()).iter().zip(expected).all(|(y, sign)| (y - sign).abs() <= 1e-5));
    }
}

#[test]
fn a_wrong_tensor_or_setting_is_named() {
    let (x, fits, wrong) = (ones(&[2, 3]), ones(&[3]), ones(&[4]));
    let refused = |cause: &str, call: &dyn Fn(Output<'_>) -> Result<()>| {
        refusals::assert_refused(cause, &[2, 3], call);
    };
    let (batch, layer, rms) = (BatchNorm::new(0.1), LayerNorm::new(0.1), RmsNorm::new(0.1));
    let cause = |name: &str, expected: &str| format!("{name} has dims [4], expected {expected}");
    refused(&cause("mean", "[3]"), &|y| batch.forward(x, wrong, fits, y));
    refused(&cause("variance", "[3]"), &|y| batch.forward(x, fits, wrong, y));
    refused(&cause("scale", "[3]"), &|y| batch.scale(wrong).forward(x, fits, fits, y));
    refused(&cause("shift", "[3]"), &|y| layer.shift(wrong).forward(x, y));
    refused(&cause("scale", "[2, 3]"), &|y| rms.last_axes(2).scale(wrong).forward(x, y));
    refused(&cause("mean_square", "[2]"), &|dx| rms.backward(x, wrong, x, dx, Output::skip(&[])));
    for found in [F64, I32, U8] {
        let cause = |name| format!("{name} has element type {found}, expected f32, bf16 or f16");
        let [bad, bad_row] = [x, fits].map(|tensor| tensor.to_type(found).unwrap());
        refused(&cause("variance"), &|y| batch.forward(x, fits, &bad_row, y));
        refused(&cause("scale"), &|y| layer.scale(&bad_row).forward(x, y));
        refused(&cause("x"), &|y| rms.forward(&bad, y));
    }
    for epsilon in [f64::NAN, f64::INFINITY, -0.5] {
        let cause =
            format!("epsilon: expected a finite number, 0 or more, that f32 holds, got {epsilon}");
        refused(&cause, &|y| BatchNorm::new(epsilon).forward(x, fits, fits, y));
        refused(&cause, &|y| LayerNorm::new(epsilon).forward(x, y));
        refused(&cause, &|y| RmsNorm::new(epsilon).forward(x, y));
    }
    for count in [0, 3, usize::MAX] {
        let cause =
            format!("axes: expected 1 to the rank of x, whose dims are [2, 3], got {count}");
        refused(&cause, &|y| layer.last_axes(count).forward(x, y));
        refused(&cause, &|y| rms.last_axes(count).forward(x, y));
    }
}

#[test]
fn every_setting_of_a_norm_is_part_of_the_key() {
    let (x, vector, context) = (distinct(&[1, 2, 4]), distinct(&[4]), context(Backend::Auto, 1));
    let norm = LayerNorm::new(0.1).context(&context);
    let results = [
        norm.apply(&x),
        norm.scale(&vector).apply(&x),
        norm.shift(&vector).apply(&x),
        norm.last_axes(2).apply(&x),
        LayerNorm::new(0.2).context(&context).apply(&x),
        RmsNorm::new(0.1).context(&context).apply(&x),
    ];
    assert_each_had_its_own_plan(results, &context);
}

#[test]
fn these_norms_run_our_kernels_on_onednn_in_their_gradients_alone() {
    // Without a scale, oneDNN computes dγ from a scale of ones that we fill.
    let bare = NormOp { has_scale: false, has_shift: false, ..NormOp::new(Over::Layer(1)) };
    for norm in [NormOp::new(Over::Rms(1)), bare] {
        let passes = passes_with_our_kernels(&Problem::new(Op::Norm(norm), IMAGES));
        assert_eq!(passes, [[Backward]; 2], "{norm:?}");
    }
}

#[test]
fn each_method_of_a_norm_runs_its_pass() {
    let sample = |over| {
        let norm = NormOp { has_scale: false, has_shift: false, ..NormOp::new(over) };
        Sample::distinct(Problem::new(Op::Norm(norm), &[4, 4]))
    };
    let (op, mut it) = (BatchNorm::new(0.01), sample(Over::Batch));
    it.check_apply(|[x, mean, var]| op.apply(x, mean, var));
    it.check_method(Forward, |[x, mean, var], [y]| op.forward(x, mean, var, y));
    it.check_method(ForwardInPlace, |[mean, var], [x]| op.forward_in_place(x, mean, var));
    it.check_method(ForwardTraining, |[x], [y, mean, var]| op.forward_training(x, y, mean, var));
    it.check_method(Backward, |[x, mean, var, dy], [dx, d_scale, d_shift]| {
        op.backward(x, mean, var, dy, dx, d_scale, d_shift)
    });

    let (op, mut it) = (LayerNorm::new(0.01), sample(Over::Layer(1)));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
    it.check_method(ForwardTraining, |[x], [y, mean, var]| op.forward_training(x, y, mean, var));
    it.check_method(Backward, |[x, mean, var, dy], [dx, d_scale, d_shift]| {
        op.backward(x, mean, var, dy, dx, d_scale, d_shift)
    });

    let (op, mut it) = (GroupNorm::new(2, 0.01), sample(Over::Groups(2)));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
    it.check_method(ForwardTraining, |[x], [y, mean, var]| op.forward_training(x, y, mean, var));
    it.check_method(Backward, |[x, mean, var, dy], [dx, d_scale, d_shift]| {
        op.backward(x, mean, var, dy, dx, d_scale, d_shift)
    });

    let (op, mut it) = (RmsNorm::new(0.01), sample(Over::Rms(1)));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
    it.check_method(ForwardTraining, |[x], [y, square]| op.forward_training(x, y, square));
    it.check_method(Backward, |[x, square, dy], [dx, ds]| op.backward(x, square, dy, dx, ds));
}
