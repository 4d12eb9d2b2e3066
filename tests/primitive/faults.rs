//! Cases that oneDNN, left to itself, accepts and then crashes on or gets wrong.

use std::fmt::Debug;

use onednn::DataType::{self, Bf16, F16, I8, I32, U8};
use onednn::primitive::{
    Argument, Binary, Eltwise, Memory, Operation, PostOp, Primitive, Role, SoftmaxAlgorithm,
};
use onednn::{Element, Error, bf16, f16};
use onednn_test_support::cpu::{IS_ARM, generates_code};
use onednn_test_support::notice::not_checked;
use onednn_test_support::primitive::case::{Case, Op};
use onednn_test_support::primitive::reference::{ELTWISE, INTEGER_ELTWISE, needs_positive_input};
use onednn_test_support::primitive::{
    describe, execute, is_generated, primitive, row_major, stream, strided, tagged, typed,
};

const SUB: Op = Op::Binary(Binary::Sub);

fn times(dims: &[usize]) -> PostOp {
    PostOp::Binary(Binary::Mul, row_major(dims))
}

#[test]
fn binary_reads_and_writes_each_tensor_in_its_own_layout() {
    let [rows, columns] = &["ab", "ba"].map(|tag| typed(&[9, 16], U8, tag));
    SUB.on([rows, rows, columns]).check();

    let [batches, channels] = &["Abcd8a", "aBcd8b"].map(|tag| tagged(&[1, 16, 5, 1], tag));
    SUB.on([batches, channels, batches]).check();

    let (floats, bytes) = (&tagged(&[9, 4, 5], "aBc8b"), &typed(&[9, 4, 5], U8, "aBc8b"));
    let scalar = PostOp::Binary(Binary::Min, typed(&[1; 3], U8, "abc"));
    SUB.on([floats, bytes, bytes]).then(scalar).check();
}

#[test]
fn a_post_op_broadcasts_over_any_layout() {
    for (x, operand) in [
        (tagged(&[2, 2, 5, 4], "nhwc"), &[1, 1, 1, 4][..]),
        (tagged(&[2, 9, 30, 11], "cdba"), &[1, 9, 1, 1]),
        (row_major(&[17, 9, 1]), &[1, 9, 1]),
        (tagged(&[2, 9], "ba"), &[1, 9]),
    ] {
        SUB.on([&x, &x, &x]).then(times(operand)).check();
    }
    for (x, axis, operand) in
        [(tagged(&[9, 2, 3], "cab"), 1, &[1, 2, 1]), (row_major(&[8, 2, 1]), 1, &[1, 2, 1])]
    {
        let softmax = Op::Softmax(SoftmaxAlgorithm::Log, axis).on([&x, &x]);
        softmax.then(times(operand)).check();
    }
}

#[test]
fn a_comparing_post_op_disturbs_neither_a_tail_nor_a_saturation() {
    let (x, bytes) = (&row_major(&[23, 15]), &typed(&[23, 15], U8, "ab"));
    let below = || PostOp::Binary(Binary::Lt, x.clone());
    SUB.on([bytes, bytes, bytes]).then(below()).check();
    Op::Softmax(SoftmaxAlgorithm::Log, 1).on([x, x]).then(below()).check();
}

#[test]
fn an_eltwise_post_op_disturbs_no_tail() {
    for x in [row_major(&[3, 7]), tagged(&[3, 2, 9, 34], "nhwc"), tagged(&[2, 7, 3], "aBc4b")] {
        for function in ELTWISE.into_iter().filter(|&it| !needs_positive_input(it)) {
            SUB.on([&x, &x, &x]).then(PostOp::Eltwise(function)).check();
        }
    }
}

#[test]
fn softmax_fills_the_whole_range_of_u8() {
    let (x, bytes) = (&row_major(&[9, 3]), &typed(&[9, 3], U8, "ab"));
    let softmax = Op::Softmax(SoftmaxAlgorithm::Accurate, 1).on([x, bytes]);
    softmax.scaled(Role::SrcScale(0)).check();
}

#[test]
fn the_gradient_of_elu_takes_a_tiny_x_for_positive() {
    let (x, elu) = (&row_major(&[1]), Eltwise::Elu { alpha: 2.0 });
    let gradient = primitive(&Operation::eltwise_backward(elu, x, x, x));
    let ([tiny, one], mut dx) = ([[1e-9_f32], [1.0]], [0.0_f32]);
    let [tiny, one] = [&tiny, &one].map(|data| Memory::borrowed(data, x).unwrap());
    let mut result = Memory::borrowed_mut(&mut dx, x).unwrap();
    let arguments = [
        Argument::input(Role::Src(0), &tiny),
        Argument::input(Role::DiffDst, &one),
        Argument::output(Role::DiffSrc, &mut result),
    ];
    gradient.execute(&mut stream(), arguments).unwrap();
    drop(result);
    assert_eq!(dx, [1.0]);
}

#[test]
fn an_eltwise_of_sixteen_bits_is_refused_or_rounds_to_the_nearest() {
    fn check<T: Element + PartialEq + Debug>(data_type: DataType, round: fn(f32) -> T, huge: f32) {
        let desc = &typed(&[2], data_type, "a");
        let linear = Eltwise::Linear { scale: 0.9999, shift: 0.0 };
        for function in [Eltwise::Relu { slope: 0.0 }, linear] {
            let (x, mut y) = ([huge, 1.5].map(round), [round(0.0); 2]);
            match describe(&Operation::eltwise_forward(function, desc, desc)) {
                Ok(found) => execute(&Primitive::new(&found).unwrap(), &x, &mut y).unwrap(),
                Err(Error::Unsupported { .. }) => {
                    return not_checked(&format!("{data_type}, which oneDNN lacks on this CPU"));
                }
                Err(error) => panic!("{error}"),
            }
            assert_eq!(y, x, "{function:?}");
        }
    }
    check(Bf16, bf16::from_f32, 3e38);
    check(F16, f16::from_f32, 6e4);
}

#[test]
fn softmax_of_bytes_is_right_in_a_blocked_layout() {
    let x = &typed(&[61, 2], U8, "Ab8a");
    Op::Softmax(SoftmaxAlgorithm::Accurate, 0).on([x, x]).check();
}

#[test]
fn softmax_is_right_along_an_axis_with_two_blocks() {
    for dims in [[32, 5, 1], [32, 32, 3]] {
        let x = &tagged(&dims, "ABc2b32a8b");
        Op::Softmax(SoftmaxAlgorithm::Accurate, 1).on([x, x]).check();
        Op::SoftmaxBackward(SoftmaxAlgorithm::Accurate, 1).on([x, x, x]).check();
    }
}

#[test]
fn sixteen_bit_floats_saturate_as_bytes() {
    for (from, to) in [(Bf16, I8), (Bf16, U8), (F16, I8), (F16, U8)] {
        for tag in ["ab", "ba"] {
            let x = &typed(&[9, 35], from, "ab");
            Op::Reorder.on([x, &typed(&[9, 35], to, tag)]).check();
            let concat = Op::Concat(0).on([x, x, &typed(&[18, 35], to, tag)]);
            concat.check();
            concat.scaled(Role::SrcScale(1)).check();
        }
    }
}

#[test]
fn arithmetic_on_integers_saturates() {
    for data_type in [I8, U8, I32] {
        let x = &typed(&[9, 35], data_type, "ab");
        for function in INTEGER_ELTWISE {
            Op::Eltwise(function).on([x, x]).check();
            SUB.on([x, x, x]).then(PostOp::Eltwise(function)).check();
        }
        Op::Binary(Binary::Mul).on([x, x, x]).check();
        Op::Prelu.on([x, x, x]).check();
        Op::Sum(vec![1.0, -4.0]).on([x, x, x]).check();
        Op::Reorder.on([x, x]).then(PostOp::sum(1.0)).scaled(Role::SrcScale(0)).check();
    }
}

#[test]
fn a_copy_within_one_type_keeps_every_bit() {
    let tags = ["abcd", "acdb", "aBcd8b", "aBcd16b", "ABcd8b16a2b"];
    for data_type in [Bf16, F16, I32] {
        for (from, to) in tags.into_iter().flat_map(|from| tags.map(|to| (from, to))) {
            let desc = |channels, tag| typed(&[4, channels, 2, 4], data_type, tag);
            Op::Reorder.on([&desc(8, from), &desc(8, to)]).check();
            Op::Concat(1)
                .on([&desc(15, from), &desc(0, from), &desc(16, to), &desc(31, to)])
                .check();
        }
        // Enough for several threads, which get unequal shares.
        let [rows, columns] = ["ab", "ba"].map(|tag| typed(&[331, 307], data_type, tag));
        Case { threads: 3, ..Op::Reorder.on([&rows, &columns]) }.check();
    }
}

#[test]
fn prelu_takes_weights_of_any_type_and_layout() {
    let (x, padded) = (row_major(&[8, 16]), tagged(&[1, 31], "Ab4a"));
    for (x, w) in
        [(&x, &typed(&[8, 16], I8, "ab")), (&x, &tagged(&[1, 16], "Ab8a")), (&padded, &padded)]
    {
        Op::Prelu.on([x, w, x]).check();
        Op::PreluBackward.on([x, w, x, x, w]).check();
    }
}

#[test]
fn padding_stays_zero_whatever_a_kernel_computes_on_it() {
    let x = &tagged(&[2, 3, 5], "aBc8b");
    Op::Eltwise(Eltwise::Elu { alpha: -0.5 }).on([x, x]).check();
    Op::EltwiseBackward(Eltwise::Sqrt).on([x, x, x]).check();
}

#[test]
fn the_usual_cases_keep_their_generated_code() {
    let dims = [2, 32, 3, 5];
    for tag in ["nchw", "nhwc"] {
        let (x, per_channel) = (&tagged(&dims, tag), &tagged(&[1, 32, 1, 1], tag));
        let scalar = || times(&[1; 4]);
        let contiguous_axis = if tag == "nchw" { 3 } else { 1 };
        let softmax = |axis| Op::Softmax(SoftmaxAlgorithm::Accurate, axis).on([x, x]);
        let everywhere = [
            SUB.on([x, x, x]).then(times(per_channel.dims())),
            SUB.on([x, per_channel, x]).then(scalar()),
            Op::Eltwise(Eltwise::Tanh).on([x, x]),
            Op::Reorder.on([&typed(&dims, I32, tag); 2]),
            Op::Prelu.on([x, per_channel, x]),
            softmax(contiguous_axis),
        ];
        let on_x86 = [
            Op::Eltwise(Eltwise::Relu { slope: 0.25 }).on([&typed(&dims, I8, tag); 2]),
            Op::PreluBackward.on([x, per_channel, x, x, per_channel]),
            softmax(1).then(scalar()),
        ];
        for case in everywhere {
            let desc = case.check();
            assert_eq!(is_generated(&desc), generates_code(), "{desc:?}");
        }
        for case in on_x86 {
            let desc = case.check();
            assert!(IS_ARM || is_generated(&desc) == generates_code(), "{desc:?}");
        }
    }
}

#[test]
fn an_open_layout_is_not_one_that_a_copy_crashes_on() {
    let (dense, spread) = (&row_major(&[40_003]), &strided(&[40_003], &[4]));
    let sum = Op::Sum(vec![1.0; 2]).on([spread, dense, &tagged(&[40_003], "any")]).check();
    assert_eq!(sum.desc(Role::Dst), Some(dense));
}

#[test]
fn a_long_odd_column_joins_others_in_any_type() {
    let column = &row_major(&[40_003, 1]);
    for joined in [typed(&[40_003, 4], I8, "ab"), tagged(&[40_003, 4], "any")] {
        Op::Concat(1).on([column, column, column, column, &joined]).check();
    }
}
