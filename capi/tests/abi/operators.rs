//! Every operator, pass, type and request gives the bits that the crate gives a caller in Rust.

use std::iter::zip;

use onednn::{
    Activation, Arithmetic, Concat, CrossEntropy, DataType, Output, Pass, Plan, Prelu, Reorder,
    Softmax, Split, Sum, TensorRef,
};
use onednn_rs::*;

use crate::support::*;

const FLOATS: &[DataType] = &[DataType::F32, DataType::F64, DataType::Bf16, DataType::F16];
const INTEGERS: &[DataType] = &[DataType::I8, DataType::U8, DataType::I32, DataType::I64];
const X: &[usize] = &[3, 4];

type Dims<'a> = &'a [&'a [usize]];
type Planner<'a> = &'a dyn Fn(Pass, &[TensorRef<'_>], &[Output<'_>]) -> onednn::Result<Plan>;

macro_rules! planner {
    ($operator:expr) => {
        &|pass, inputs, outputs| $operator.plan(pass, inputs, outputs)
    };
}

/// One pass, from C and from Rust.
#[derive(Clone, Copy)]
struct Case<'a> {
    op: onednn_rs_op,
    planner: Planner<'a>,
    /// What a softmax holds, which a plan takes as its last inputs.
    held: &'a [TensorRef<'a>],
    takes_integers: bool,
}

impl<'a> Case<'a> {
    fn new(op: onednn_rs_op, planner: Planner<'a>) -> Self {
        Self { op, planner, held: &[], takes_integers: false }
    }

    fn check(self, pass: Pass, inputs: Dims<'_>, outputs: Dims<'_>, replaced: Option<usize>) {
        let integers = if self.takes_integers { INTEGERS } else { &[] };
        for &data_type in FLOATS.iter().chain(integers) {
            let buffers = |dims: Dims<'_>, seed| -> Vec<_> {
                let buffer = |(dims, seed): (&&[usize], _)| match (self.op.kind, seed) {
                    (ONEDNN_RS_CROSS_ENTROPY, 1) => {
                        Buffer::holding(&[3.0, 0.0, 1.0], dims, DataType::I64)
                    }
                    _ => Buffer::new(dims, data_type, seed),
                };
                zip(dims, seed..).map(buffer).collect()
            };
            // Each output takes each request in turn.
            let requests = [ONEDNN_RS_OVERWRITE, ONEDNN_RS_ACCUMULATE, ONEDNN_RS_SKIP];
            for turn in 0..requests.len() {
                let requests: Vec<_> =
                    (0..outputs.len()).map(|i| requests[(turn + i) % 3]).collect();
                let (read, found) = (buffers(inputs, 0), buffers(outputs, 10));
                let mut expected = buffers(outputs, 10);
                let written: Vec<_> = found.iter().collect();
                self.run_from_c(pass, &read, &written, &requests);
                self.run_from_rust(pass, &read, &mut expected, &requests);
                self.assert_same(&written, &expected, pass);
            }

            let Some(replaced) = replaced else { continue };
            for first in [ONEDNN_RS_OVERWRITE, ONEDNN_RS_IN_PLACE] {
                let requests = &[first, ONEDNN_RS_ACCUMULATE][..outputs.len()];
                let (read, others) = (buffers(inputs, 0), buffers(outputs, 10));
                let written: Vec<_> = [&read[replaced]].into_iter().chain(&others[1..]).collect();
                self.run_from_c(pass, &read, &written, requests);

                let (mut read, mut expected) = (buffers(inputs, 0), buffers(outputs, 10));
                expected[0] = read.remove(replaced);
                let in_place = match pass {
                    Pass::Forward => Pass::ForwardInPlace,
                    Pass::ForwardTraining => Pass::ForwardTrainingInPlace,
                    Pass::Backward => Pass::BackwardInPlace,
                    _ => Pass::BackwardFromOutputInPlace,
                };
                self.run_from_rust(in_place, &read, &mut expected, requests);
                self.assert_same(&written, &expected, in_place);
            }
        }
    }

    fn run_from_c(&self, pass: Pass, inputs: &[Buffer], outputs: &[&Buffer], requests: &[i32]) {
        let pass = match pass {
            Pass::Forward => ONEDNN_RS_FORWARD,
            Pass::ForwardTraining => ONEDNN_RS_FORWARD_TRAINING,
            Pass::Backward => ONEDNN_RS_BACKWARD,
            _ => ONEDNN_RS_BACKWARD_FROM_OUTPUT,
        };
        let inputs: Vec<_> = inputs.iter().map(Buffer::tensor).collect();
        let outputs: Vec<_> = zip(outputs, requests)
            .map(|(buffer, &request)| onednn_rs_output { tensor: buffer.tensor(), request })
            .collect();
        run(&self.op, pass, &inputs, &outputs).unwrap();
    }

    fn run_from_rust(
        &self,
        pass: Pass,
        inputs: &[Buffer],
        outputs: &mut [Buffer],
        requests: &[i32],
    ) {
        let mut inputs: Vec<_> = inputs.iter().map(Buffer::view).collect();
        let mut views: Vec<_> = outputs.iter_mut().map(Buffer::view_mut).collect();
        let mut outputs: Vec<_> = zip(&mut views, requests)
            .map(|(view, request)| match request {
                0 => Output::skip(view.dims()),
                3 => view.accumulate(),
                _ => view.overwrite(),
            })
            .collect();
        let plan = (self.planner)(pass, &inputs, &outputs).unwrap();
        inputs.extend(self.held);
        plan.run(&inputs, &mut outputs).unwrap();
    }

    fn assert_same(&self, found: &[&Buffer], expected: &[Buffer], pass: Pass) {
        for (found, expected) in zip(found, expected) {
            let kind = self.op.kind;
            assert_eq!(found.bits(), expected.bits(), "kind {kind}, {pass:?}, {:?}", found.view());
        }
    }
}

#[test]
fn softmaxes_match_with_every_option() {
    let mask = Buffer::holding(&[1.0, 0.0, 1.0], &[3, 1], DataType::Bool);
    let lengths = Buffer::holding(&[3.0, 0.0, 1.0, 2.0], &[4], DataType::I32);
    let (c_mask, c_lengths) = (mask.tensor(), lengths.tensor());
    let (mask, lengths) = (mask.view(), lengths.view());
    for (kind, softmax) in
        [(ONEDNN_RS_SOFTMAX, Softmax::new(0)), (ONEDNN_RS_LOG_SOFTMAX, Softmax::log(0))]
    {
        let op = onednn_rs_op { axis: 0, ..op(kind) };
        for (op, softmax, held) in [
            (op, softmax, &[][..]),
            (onednn_rs_op { temperature: 0.5, ..op }, softmax.temperature(0.5), &[]),
            (onednn_rs_op { mask: &c_mask, ..op }, softmax.mask(&mask), &[mask]),
            (onednn_rs_op { lengths: &c_lengths, ..op }, softmax.lengths(&lengths), &[lengths]),
            (
                onednn_rs_op { mask: &c_mask, lengths: &c_lengths, ..op },
                softmax.mask(&mask).lengths(&lengths),
                &[mask, lengths],
            ),
        ] {
            let planner: Planner<'_> = planner!(softmax);
            let case = Case { held, ..Case::new(op, planner) };
            case.check(Pass::Forward, &[X], &[X], Some(0));
            case.check(Pass::BackwardFromOutput, &[X, X], &[X], Some(1));
        }
    }
}

#[test]
fn the_forms_of_attention_match() {
    let lengths = Buffer::holding(&[4.0, 1.0, 4.0], &[3], DataType::I64);
    let temperatures = Buffer::holding(&[0.5, 1.0, 3.0], &[3], DataType::F32);
    let buffers = [Buffer::f32(&[1, 4], 5), lengths, temperatures];
    let (c, held) = (buffers.each_ref().map(Buffer::tensor), buffers.each_ref().map(Buffer::view));
    let mut op = onednn_rs_op { is_causal: 1, causal_offset: 1, ..op(ONEDNN_RS_SOFTMAX) };
    [op.bias, op.lengths, op.temperatures] = c.each_ref().map(std::ptr::from_ref);
    let softmax =
        Softmax::new(-1).causal(1).bias(&held[0]).lengths(&held[1]).temperatures(&held[2]);
    let planner: Planner<'_> = planner!(softmax);
    let case = Case { held: &held, ..Case::new(op, planner) };
    case.check(Pass::Forward, &[X], &[X], Some(0));
    Case { held: &held[1..], ..case }.check(Pass::BackwardFromOutput, &[X, X], &[X], Some(1));
}

#[test]
fn arithmetic_matches() {
    for (kind, arithmetic) in [
        (ONEDNN_RS_ADD, Arithmetic::add()),
        (ONEDNN_RS_SUBTRACT, Arithmetic::subtract()),
        (ONEDNN_RS_MULTIPLY, Arithmetic::multiply()),
        (ONEDNN_RS_DIVIDE, Arithmetic::divide()),
        (ONEDNN_RS_MIN, Arithmetic::min()),
        (ONEDNN_RS_MAX, Arithmetic::max()),
    ] {
        let planner: Planner<'_> = planner!(arithmetic);
        let case = Case::new(op(kind), planner);
        case.check(Pass::Forward, &[X, &[4]], &[X], Some(0));
        case.check(Pass::Backward, &[X, &[4], X], &[X, &[4]], Some(2));
    }
}

#[test]
fn cross_entropy_matches_with_every_option() {
    let (mean, ignored) = (CrossEntropy::new(-1), 0);
    let usual = op(ONEDNN_RS_CROSS_ENTROPY);
    for (op, loss, dims) in [
        (usual, mean, &[][..]),
        (onednn_rs_op { smoothing: 0.25, ..usual }, mean.smoothing(0.25), &[1]),
        (onednn_rs_op { ignored_label: &ignored, ..usual }, mean.ignoring(0), &[]),
        (onednn_rs_op { reduction: ONEDNN_RS_REDUCE_SUM, ..usual }, mean.sum(), &[]),
        (onednn_rs_op { reduction: ONEDNN_RS_REDUCE_NONE, ..usual }, mean.per_lane(), &[3]),
    ] {
        let planner: Planner<'_> = planner!(loss);
        let case = Case::new(op, planner);
        case.check(Pass::Forward, &[X, &[3]], &[dims], None);
        case.check(Pass::ForwardTraining, &[X, &[3]], &[X, dims], Some(0));
        case.check(Pass::Backward, &[X, &[3], dims], &[X], Some(0));
    }
}

#[test]
fn activations_match() {
    for (kind, activation, has_gradient_from_output) in [
        (ONEDNN_RS_RELU, Activation::Relu, true),
        (ONEDNN_RS_LEAKY_RELU, Activation::LeakyRelu(0.25), true),
        (ONEDNN_RS_ELU, Activation::Elu(0.25), true),
        (ONEDNN_RS_SELU, Activation::Selu, false),
        (ONEDNN_RS_GELU, Activation::Gelu, false),
        (ONEDNN_RS_GELU_TANH, Activation::GeluTanh, false),
        (ONEDNN_RS_SIGMOID, Activation::Sigmoid, true),
        (ONEDNN_RS_LOG_SIGMOID, Activation::LogSigmoid, false),
        (ONEDNN_RS_TANH, Activation::Tanh, true),
        (ONEDNN_RS_SOFTPLUS, Activation::Softplus, false),
        (ONEDNN_RS_MISH, Activation::Mish, false),
        (ONEDNN_RS_SILU, Activation::Silu, false),
    ] {
        let planner: Planner<'_> = planner!(activation);
        let case = Case::new(op(kind), planner);
        case.check(Pass::Forward, &[X], &[X], Some(0));
        case.check(Pass::Backward, &[X, X], &[X], Some(1));
        if has_gradient_from_output {
            case.check(Pass::BackwardFromOutput, &[X, X], &[X], Some(1));
        }
    }
}

#[test]
fn prelu_matches() {
    let case = Case::new(op(ONEDNN_RS_PRELU), planner!(Prelu::new()));
    case.check(Pass::Forward, &[X, &[4]], &[X], Some(0));
    case.check(Pass::Backward, &[X, &[4], X], &[X, &[4]], Some(2));
}

#[test]
fn sum_matches() {
    let case = Case::new(op(ONEDNN_RS_SUM), planner!(Sum::new()));
    case.check(Pass::Forward, &[X, X, X], &[X], Some(0));
    case.check(Pass::Backward, &[X], &[X, X, X], None);
}

#[test]
fn copies_match() {
    let check = |kind, planner, inputs, outputs| {
        let case = Case { takes_integers: true, ..Case::new(op(kind), planner) };
        case.check(Pass::Forward, inputs, outputs, None);
        case.check(Pass::Backward, outputs, inputs, None);
    };
    let parts: Dims<'_> = &[&[3, 1], &[3, 0], &[3, 3]];
    check(ONEDNN_RS_CONCAT, planner!(Concat::new(-1)), parts, &[X]);
    check(ONEDNN_RS_STACK, planner!(Concat::stack(-1)), &[X, X], &[&[3, 4, 2]]);
    check(ONEDNN_RS_SPLIT, planner!(Split::new(-1)), &[X], parts);
    check(ONEDNN_RS_REORDER, planner!(Reorder::new()), &[X], &[X]);
}
