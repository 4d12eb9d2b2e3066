//! Cases in which oneDNN has crashed, or has given a wrong result.

use onednn::DataType::{Bf16, F16, F32};
use onednn::primitive::Role::{DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights, Workspace};
use onednn::primitive::{Argument, Binary, Memory, Operation, PostOp};
use onednn::{Matmul, Pooling, PoolingIndices, Tensor, TensorRef, bf16};
use onednn_catalog::Pool::{AverageWithPadding, Max};
use onednn_catalog::{Problem, Slide};
use onednn_sys as sys;
use onednn_test_support::guarded::Edge;
use onednn_test_support::layers::call::check_each_pass;
use onednn_test_support::layers::primitive::LayerCase;
use onednn_test_support::notice::not_checked;
use onednn_test_support::operators::Arrangement;
use onednn_test_support::primitive::tensor::Tensor as Guarded;
use onednn_test_support::primitive::{describe, primitive, row_major, stream, tagged, typed};
use onednn_test_support::process::isolated_under;

#[test]
fn strided_1x1_backward_weights_of_few_channels_stay_inside_their_scratch() {
    for channels in [1, 3, 7, 8, 15, 16, 17] {
        let problem =
            Problem::convolution(&[2, channels, 14, 14], 16, 1, &[Slide::new(1, 2, 0); 2]);
        LayerCase::new(problem.clone(), DiffWeights, "acdb").check();
        check_each_pass(&problem, &Arrangement::channels_last());
    }
}

#[test]
fn the_gradient_of_a_pooling_keeps_its_hint_while_an_implementation_is_passed_over() {
    for algorithm in [Max, AverageWithPadding] {
        let problem = Problem::pooling(algorithm, &[1, 2, 4_200], &[Slide::new(4_199, 1, 0)]);
        let desc = LayerCase::new(problem, DiffSrc, "acb").check();
        assert!(desc.implementation().starts_with("ref"), "{desc:?}");
    }
}

#[test]
fn wrong_indices_stay_inside_the_gradient() {
    for (kernel, tag) in [(3, "abcd"), (3, "acdb"), (3, "aBcd8b"), (17, "acdb")] {
        let problem = Problem::pooling(Max, &[2, 9, 18, 18], &[Slide::new(kernel, 2, 1); 2]);
        let backward = primitive(&LayerCase::new(problem, DiffSrc, tag).operation());
        let desc = |role| backward.desc().desc(role).unwrap();
        for (edge, index) in [(Edge::End, 255.0), (Edge::Start, 127.0), (Edge::Start, 1e9)] {
            let [dy, mut dx] = [(DiffDst, 1.0), (DiffSrc, 0.0)]
                .map(|(role, value)| Guarded::new(desc(role), edge, || value));
            let plain = typed(desc(Workspace).dims(), desc(Workspace).data_type(), "abcd");
            let (wrong, mut indices) =
                (Guarded::new(&plain, edge, || index), Memory::zeros(desc(Workspace)).unwrap());
            let wrong = wrong.memory();
            let arguments = [Argument::input(Src(0), &wrong), Argument::output(Dst, &mut indices)];
            primitive(&Operation::reorder(&plain, desc(Workspace)))
                .execute(&mut stream(), arguments)
                .unwrap();
            let memories: [Memory; 2] = [dy.memory(), indices];
            let mut result = dx.memory_mut();
            let arguments = [
                Argument::input(DiffDst, &memories[0]),
                Argument::input(Workspace, &memories[1]),
                Argument::output(DiffSrc, &mut result),
            ];
            backward.execute(&mut stream(), arguments).unwrap();
            assert_eq!(dx.stray_write(), None);
        }
    }
}

#[test]
fn a_pooling_of_a_row_major_tensor_finds_the_elements_of_its_post_op() {
    for dims in [[2, 19, 5, 5], [1, 19, 1, 1]] {
        let problem = Problem::pooling(Max, &[2, 19, 5, 5], &[Slide::new(3, 1, 1); 2]);
        let mut case = LayerCase::new(problem, Dst, "abcd");
        case.post_ops.push(PostOp::Binary(Binary::Add, row_major(&dims)));
        case.check();
    }
}

#[test]
fn the_indices_of_a_blocked_tensor_keep_their_type_on_the_way() {
    for len in [5, 300] {
        let problem = Problem::pooling(Max, &[2, 19, len], &[Slide::new(len, 1, 0)]);
        check_each_pass(&problem, &Arrangement::blocked(8));
    }
}

#[test]
fn overlapping_windows_round_their_gradient_once() {
    let (ones, pool) = (vec![bf16::ONE; 1023], Pooling::average(&[512]).stride(&[1]));
    let mut dx = Tensor::zeros(&[1, 1, 1534], Bf16).unwrap();
    let dy = TensorRef::new(&ones, &[1, 1, 1023]).unwrap();
    pool.backward(&PoolingIndices::new(), dy, &mut dx).unwrap();
    // Rounded after each window, the sum of 1/512 would stop at 1/2.
    assert_eq!(dx.as_slice::<bf16>().unwrap()[767], bf16::ONE);
}

#[test]
fn whole_blocks_of_a_convolution_may_lie_in_its_padding() {
    for (kernel, stride) in [(1, 1), (3, 1), (3, 2)] {
        let problem =
            Problem::convolution(&[1, 16, 3, 3], 16, 1, &[Slide::new(kernel, stride, 40); 2]);
        for output in [Dst, DiffSrc, DiffWeights] {
            LayerCase::new(problem.clone(), output, "acdb").check();
        }
    }
}

#[test]
fn a_post_op_of_16_bits_is_not_read_past_its_tail() {
    for (data_type, dims) in [(Bf16, [1, 19]), (F16, [1, 19]), (Bf16, [5, 19]), (F16, [5, 19])] {
        let mut case = LayerCase::new(Problem::matmul(&[5, 8], &[8, 19]), Dst, "ab");
        case.post_ops.push(PostOp::Binary(Binary::Add, typed(&dims, data_type, "ab")));
        if let Err(error) = case.try_check() {
            assert!(error.to_string().contains("on this CPU"), "{error}");
            not_checked(&format!("a post-op in {data_type}, which this CPU lacks"));
        }
    }
}

#[test]
fn a_convolution_takes_a_broadcast_post_op_with_open_layouts() {
    for dims in [[1, 1, 6, 6], [2, 1, 1, 6], [1, 17, 1, 1]] {
        let problem = Problem::convolution(&[2, 16, 6, 6], 17, 1, &[Slide::new(3, 1, 1); 2]);
        let mut case = LayerCase::new(problem, Dst, "any");
        case.post_ops.push(PostOp::Binary(Binary::Mul, tagged(&dims, "abcd")));
        case.check();
    }
}

#[test]
fn a_matmul_takes_broadcast_batches_and_permuted_weights_on_two_threads() {
    for (a, b) in [([2, 1], [1, 3]), ([1, 3], [2, 3]), ([2, 3], [2, 1])] {
        for tag in ["abcd", "abdc", "acbd", "adbc", "badc", "dabc"] {
            let problem = Problem::matmul(&[a[0], a[1], 33, 17], &[b[0], b[1], 17, 65]);
            let mut case = LayerCase::new(problem, Dst, "abcd");
            case.set(Weights, F32, tag);
            case.check();
        }
    }
}

#[test]
fn a_nan_in_one_row_stays_out_of_the_others() {
    for terms in [1, 7, 31, 33, 65] {
        let mut a = vec![bf16::ONE; 40 * terms];
        a[20 * terms..][..terms].fill(bf16::NAN);
        let b = vec![bf16::ONE; terms * 40];
        let [a, b] = [(&a, [40, terms]), (&b, [terms, 40])]
            .map(|(data, dims)| TensorRef::new(data, &dims).unwrap());
        let c = Matmul::new().apply(a, b).unwrap();
        for (index, row) in c.as_slice::<bf16>().unwrap().chunks(40).enumerate() {
            let is_right =
                |c: &bf16| if index == 20 { c.is_nan() } else { c.to_f32() == terms as f32 };
            assert!(row.iter().all(is_right), "row {index} of {terms} terms: {row:?}");
        }
    }
}

/// Only AMX would round, so the test asks for the mode.
#[test]
fn no_variable_lowers_the_precision_of_f32() {
    isolated_under(&[&["ONEDNN_DEFAULT_FPMATH_MODE=BF16"]], || {
        let x = row_major(&[64, 64]);
        let desc = describe(&Operation::matmul(&x, &x, None, &x)).unwrap();
        let (mut attributes, mut mode) =
            (std::ptr::null(), sys::dnnl_fpmath_mode_t::dnnl_fpmath_mode_any);
        // SAFETY: the descriptor is alive, and owns its attributes.
        unsafe {
            _ = sys::dnnl_primitive_desc_get_attr(desc.as_raw().cast(), &raw mut attributes);
            _ = sys::dnnl_primitive_attr_get_fpmath_mode(attributes, &raw mut mode);
        }
        assert_eq!(mode, sys::dnnl_fpmath_mode_t::dnnl_fpmath_mode_strict);
    });
}
