//! A case of the catalog as a call from C. The fuzzer `c_abi` uses this file too.

use std::ffi::CStr;
use std::iter::zip;
use std::ptr;

use onednn::{Activation, Backend, DataType, Layout, Pass, TensorRef};
use onednn_catalog::name::{BIAS, LENGTHS, MASK, TEMPERATURES};
use onednn_catalog::{Function, Joining, Op, Reduction, Source};
use onednn_rs::*;
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{Case, Fixture, Fixtures, Request};

/// A description in C, with the arrays that it points at.
#[allow(dead_code, reason = "the arrays are read through the description")]
pub struct Tensor {
    pub c: onednn_rs_tensor,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    /// `None` for an input.
    pub request: Option<onednn_rs_request>,
    pub layout: Layout,
}

impl Tensor {
    pub fn new(view: TensorRef<'_>, request: Option<onednn_rs_request>) -> Self {
        let (layout, size) = (view.layout(), view.data_type().size());
        let [shape, strides] = [layout.dims(), layout.strides()]
            .map(|values| Vec::from_iter(values.iter().map(|&value| value as i64)));
        let code = match view.data_type() {
            DataType::Bf16 => ONEDNN_RS_DL_BFLOAT,
            DataType::I8 | DataType::I32 | DataType::I64 => ONEDNN_RS_DL_INT,
            DataType::U8 | DataType::U32 => ONEDNN_RS_DL_UINT,
            DataType::Bool => ONEDNN_RS_DL_BOOL,
            _ => ONEDNN_RS_DL_FLOAT,
        };
        let dl = onednn_rs_dl_tensor {
            data: view.as_ptr().cast_mut().cast(),
            device: onednn_rs_dl_device { device_type: ONEDNN_RS_DL_CPU, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: onednn_rs_dl_data_type { code, bits: 8 * size as u8, lanes: 1 },
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let (axis, block) =
            layout.blocks().first().map_or((0, 0), |block| (block.axis(), block.size()));
        let c = onednn_rs_tensor {
            dl,
            block_axis: axis as i32,
            block_size: block as i32,
            reserved: ptr::null(),
        };
        Self { c, shape, strides, request, layout: *layout }
    }
}

pub struct Call {
    pub op: onednn_rs_op,
    pub pass: onednn_rs_pass,
    case: Case,
    /// The inputs, then those that a softmax holds, then the outputs.
    pub tensors: Vec<Tensor>,
    pub output_count: usize,
}

impl Call {
    pub fn new(case: &Case, Fixtures { inputs, outputs, .. }: &mut Fixtures) -> Self {
        let read = case.problem.inputs(case.pass).into_iter().filter_map(|it| inputs.get(&it.name));
        let mut tensors = Vec::from_iter(read.map(|input| Tensor::new(input.view(), None)));
        let replaced = case.problem.op.replaced(case.pass);
        for (index, (output, request)) in outputs.iter_mut().enumerate() {
            let output = output.view_mut();
            let request = match (replaced.filter(|_| index == 0), request) {
                (Some(input), _) => {
                    tensors.insert(input, Tensor::new(output.view(), None));
                    ONEDNN_RS_IN_PLACE
                }
                (_, Request::Overwrite) => ONEDNN_RS_OVERWRITE,
                (_, Request::Accumulate) => ONEDNN_RS_ACCUMULATE,
                (_, Request::Skip) => ONEDNN_RS_SKIP,
            };
            tensors.push(Tensor::new(output.view(), Some(request)));
        }
        let pass = match case.pass {
            Pass::Forward | Pass::ForwardInPlace => ONEDNN_RS_FORWARD,
            Pass::ForwardTraining | Pass::ForwardTrainingInPlace => ONEDNN_RS_FORWARD_TRAINING,
            Pass::Backward | Pass::BackwardInPlace => ONEDNN_RS_BACKWARD,
            _ => ONEDNN_RS_BACKWARD_FROM_OUTPUT,
        };
        Self {
            op: op(&case.problem.op),
            pass,
            case: case.clone(),
            tensors,
            output_count: outputs.len(),
        }
    }

    /// Checks that the call leaves in `outputs` the bits that Rust gives, or that both refuse it.
    #[track_caller]
    pub fn assert_matches_rust(&self, backend: Backend, outputs: &[(Fixture, Request)]) {
        let case = &self.case;
        let Fixtures { inputs, outputs: mut expected, .. } = case.fixtures();
        let outcome =
            case.run_as(&case.problem.op, shared_context(backend), &inputs, &mut expected);
        let status = if outcome.is_ok() { ONEDNN_RS_OK } else { ONEDNN_RS_UNSUPPORTED };
        assert_eq!(self.run(), status, "{case:?}");
        assert!(outcome.is_ok() || backend == Backend::OneDnn, "{case:?}: {outcome:?}");
        for ((found, _), (expected, _)) in zip(outputs, expected) {
            assert!(found.bytes() == expected.bytes(), "{case:?}");
        }
    }

    pub fn run(&self) -> onednn_rs_status {
        let (read, written) = self.tensors.split_at(self.tensors.len() - self.output_count);
        let (mut op, inputs) = (self.op, Vec::from_iter(read.iter().map(|input| input.c)));
        let output =
            |each: &Tensor| onednn_rs_output { tensor: each.c, request: each.request.unwrap() };
        let outputs = Vec::from_iter(written.iter().map(output));
        let operands = self.case.problem.inputs(self.case.pass);
        let count = operands.iter().filter(|input| input.source != Source::Held).count();
        [op.bias, op.mask, op.lengths, op.temperatures] =
            [BIAS, MASK, LENGTHS, TEMPERATURES].map(|name| {
                let position = operands.iter().position(|input| input.name == name);
                position.map_or(ptr::null(), |position| &raw const inputs[position])
            });
        if let Op::Loss(loss) = &self.case.problem.op
            && loss.ignored != -100
        {
            op.ignored_label = &loss.ignored;
        }
        // SAFETY: each tensor lies in a live fixture, or is spoilt in a way that the ABI promises
        // to refuse. The message is a C string of this thread's.
        let (status, message) = unsafe {
            let status = onednn_rs_run(
                (&raw const op).cast(),
                self.pass,
                inputs.as_ptr(),
                count,
                outputs.as_ptr(),
                outputs.len(),
            );
            (status, CStr::from_ptr(onednn_rs_last_error()))
        };
        assert!(status != ONEDNN_RS_INTERNAL_ERROR, "{message:?}");
        assert!(status == ONEDNN_RS_OK || !message.is_empty());
        status
    }
}

fn op(op: &Op) -> onednn_rs_op {
    let struct_size = size_of::<onednn_rs_op>();
    let along = |kind, axis: isize| onednn_rs_op {
        struct_size,
        kind,
        axis: axis as i32,
        temperature: 1.0,
        ..Default::default()
    };
    match op {
        Op::Softmax(softmax) => onednn_rs_op {
            temperature: softmax.temperature,
            is_causal: softmax.causal.is_some().into(),
            causal_offset: softmax.causal.unwrap_or(0),
            ..along(
                if softmax.is_log { ONEDNN_RS_LOG_SOFTMAX } else { ONEDNN_RS_SOFTMAX },
                softmax.axis,
            )
        },
        Op::Loss(loss) => onednn_rs_op {
            smoothing: loss.smoothing,
            reduction: match loss.reduction {
                Reduction::Mean => ONEDNN_RS_REDUCE_MEAN,
                Reduction::Sum => ONEDNN_RS_REDUCE_SUM,
                Reduction::PerLane => ONEDNN_RS_REDUCE_NONE,
            },
            ..along(ONEDNN_RS_CROSS_ENTROPY, loss.axis)
        },
        &Op::Activation(activation @ (Activation::LeakyRelu(alpha) | Activation::Elu(alpha))) => {
            onednn_rs_op { alpha, ..along(activation_kind(activation), 0) }
        }
        Op::Activation(activation) => along(activation_kind(*activation), 0),
        Op::Arithmetic(arithmetic) => along(arithmetic_kind(arithmetic.function), 0),
        Op::Prelu(_) => along(ONEDNN_RS_PRELU, 0),
        Op::Concat(concat) => match concat.joining {
            Joining::Concat => along(ONEDNN_RS_CONCAT, concat.axis),
            Joining::Split => along(ONEDNN_RS_SPLIT, concat.axis),
            Joining::Stack => along(ONEDNN_RS_STACK, concat.axis),
        },
        Op::Sum(_) => along(ONEDNN_RS_SUM, 0),
        Op::Reorder => along(ONEDNN_RS_REORDER, 0),
        other => panic!("{other:?} has no kind"),
    }
}

fn arithmetic_kind(function: Function) -> onednn_rs_kind {
    match function {
        Function::Add => ONEDNN_RS_ADD,
        Function::Subtract => ONEDNN_RS_SUBTRACT,
        Function::Multiply => ONEDNN_RS_MULTIPLY,
        Function::Divide => ONEDNN_RS_DIVIDE,
        Function::Min => ONEDNN_RS_MIN,
        Function::Max => ONEDNN_RS_MAX,
    }
}

fn activation_kind(activation: Activation) -> onednn_rs_kind {
    match activation {
        Activation::Relu => ONEDNN_RS_RELU,
        Activation::LeakyRelu(_) => ONEDNN_RS_LEAKY_RELU,
        Activation::Elu(_) => ONEDNN_RS_ELU,
        Activation::Selu => ONEDNN_RS_SELU,
        Activation::Gelu => ONEDNN_RS_GELU,
        Activation::GeluTanh => ONEDNN_RS_GELU_TANH,
        Activation::Sigmoid => ONEDNN_RS_SIGMOID,
        Activation::LogSigmoid => ONEDNN_RS_LOG_SIGMOID,
        Activation::Tanh => ONEDNN_RS_TANH,
        Activation::Softplus => ONEDNN_RS_SOFTPLUS,
        Activation::Mish => ONEDNN_RS_MISH,
        Activation::Silu => ONEDNN_RS_SILU,
        other => panic!("{other:?} has no kind"),
    }
}
