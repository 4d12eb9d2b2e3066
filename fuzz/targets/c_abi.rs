//! Makes a random call from Rust and through the C ABI, which must give the same bits. A call with
//! a spoilt description, or with tensors that overlap, must be refused before any write.
#![no_main]

use std::ffi::CStr;
use std::iter::zip;
use std::ptr;

use onednn::{Activation, Backend, DataType, Layout, Pass, TensorRef};
use onednn_catalog::array::for_each_index;
use onednn_catalog::name::{BIAS, LENGTHS, MASK, TEMPERATURES};
use onednn_catalog::{Function, Joining, Op, Random, Reduction, Source};
use onednn_rs::*;
use onednn_test_support::contexts::shared_context;
use onednn_test_support::guarded::{Edge, GuardedScratch};
use onednn_test_support::operators::{Case, Fixture, Fixtures, Request, generator};

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    let check = random.pick(&[matches_rust, refuses_a_spoilt_field, refuses_an_overlap]);
    let (backend, number) = random.pick(&[
        (Backend::Auto, ONEDNN_RS_BACKEND_AUTO),
        (Backend::OneDnn, ONEDNN_RS_BACKEND_ONEDNN),
        (Backend::Native, ONEDNN_RS_BACKEND_NATIVE),
    ]);
    let case = generator::case(random).guarded(Edge::End);
    println!("on {backend}, {case:?}");

    let mut fixtures = case.fixtures();
    let mut call = Call::new(&case, &mut fixtures);
    let struct_size = size_of::<onednn_rs_settings>();
    let settings =
        onednn_rs_settings { struct_size, backend: number, threads: 3, cache_capacity: 1 };
    let mut context = ptr::null_mut();
    // SAFETY: both pointers lead to locals.
    assert_eq!(unsafe { onednn_rs_context_new(&settings, &mut context) }, ONEDNN_RS_OK);
    call.op.context = context;
    check(Trial { case, backend, call, outputs: fixtures.outputs }, random);
    // SAFETY: the context was made above, and the call is over.
    unsafe { onednn_rs_context_free(context) };
});

struct Trial {
    case: Case,
    backend: Backend,
    call: Call,
    outputs: Vec<(Fixture, Request)>,
}

fn matches_rust(Trial { case, backend, call, outputs }: Trial, _: &mut Random) {
    let Fixtures { inputs, outputs: mut expected, .. } = case.fixtures();
    let outcome = case.run_as(&case.problem.op, shared_context(backend), &inputs, &mut expected);
    assert_eq!(call.run(), if outcome.is_ok() { ONEDNN_RS_OK } else { ONEDNN_RS_UNSUPPORTED });
    assert!(zip(outputs, expected).all(|(found, expected)| found.0.bytes() == expected.0.bytes()));
}

fn refuses_a_spoilt_field(Trial { mut call, mut outputs, .. }: Trial, random: &mut Random) {
    outputs.iter_mut().for_each(|(output, _)| output.freeze());
    let index = random.below(call.tensors.len());
    let (tensor, extreme) = (&mut call.tensors[index], random.pick(&[-1, i32::MIN, i32::MAX]));
    let is_read = tensor.request != Some(ONEDNN_RS_SKIP) && !tensor.shape.contains(&0);
    let (dl, axis) = (&mut tensor.c.dl, random.below(tensor.shape.len().max(1)));
    let moves = tensor.shape.get(axis).is_some_and(|&dim| dim > tensor.c.block_size.max(1).into());
    match random.below(19) {
        0 => call.op.kind = random.pick(&[0, 9, 112, extreme]),
        1 => call.op.struct_size = random.pick(&[0, 8, usize::MAX]),
        2 => call.pass = random.pick(&[4, extreme]),
        3 if tensor.request.is_some() => tensor.request = Some(random.pick(&[4, extreme])),
        4 if !tensor.shape.is_empty() => tensor.shape[axis] = random.pick(&[-1, i64::MIN]),
        5 if !tensor.shape.is_empty() => dl.shape = ptr::null(),
        6 if is_read => dl.data = ptr::null_mut(),
        7 if is_read => dl.device.device_type = random.pick(&[0, 2, extreme]),
        8 if is_read => dl.dtype.code = random.pick(&[3, 5, 255]),
        9 if is_read => dl.dtype.bits = random.pick(&[0, 1, 24, 128]),
        10 if is_read => dl.dtype.lanes = random.pick(&[0, 2, u16::MAX]),
        11 if is_read && dl.dtype.bits > 8 => dl.byte_offset = 1,
        12 if is_read => dl.byte_offset = u64::MAX - 7,
        13 if is_read => tensor.c.block_size = random.pick(&[3, 128, extreme]),
        14 if is_read => {
            (tensor.c.block_axis, tensor.c.block_size) = (random.pick(&[12, i32::MIN]), 8)
        }
        15 if is_read && moves => tensor.strides[axis] = random.pick(&[-1, i64::MIN, i64::MAX]),
        16 if is_read => tensor.c.reserved = ptr::dangling(),
        _ => dl.ndim = random.pick(&[13, extreme]),
    }
    let status = call.run();
    assert!(matches!(status, ONEDNN_RS_INVALID_ARGUMENT | ONEDNN_RS_UNSUPPORTED), "{status}");
}

/// Moves one tensor to some place in the buffer of an output.
fn refuses_an_overlap(Trial { mut call, mut outputs, .. }: Trial, random: &mut Random) {
    let (guest, host) = (random.below(call.tensors.len()), random.below(outputs.len()));
    let (buffer, _) = &mut outputs[host];
    let host = call.tensors.len() - call.output_count + host;
    let [moved, written] = [guest, host].map(|index| &call.tensors[index]);
    let (size, origin) = (usize::from(moved.c.dl.dtype.bits / 8), written.c.dl.data);
    let Some(room) = buffer.bytes().len().checked_sub(moved.layout.span() * size) else { return };
    let offset = random.below(room / size + 1) * size;
    let is_skipped = [moved, written].iter().any(|each| each.request == Some(ONEDNN_RS_SKIP));
    // At the same address, it may be in place. A mask must keep holding bools.
    if guest == host || offset == 0 || is_skipped || moved.c.dl.dtype.code == ONEDNN_RS_DL_BOOL {
        return;
    }
    let mut is_written = vec![false; buffer.bytes().len()];
    written.bytes().into_iter().for_each(|byte| is_written[byte] = true);
    let overlaps = moved.bytes().into_iter().any(|byte| is_written[offset + byte]);
    let moved = &mut call.tensors[guest].c.dl;
    (moved.data, moved.byte_offset) = (origin, offset as u64);
    if overlaps {
        outputs.iter_mut().for_each(|(output, _)| output.freeze());
    }
    let status = call.run();
    assert!(status == ONEDNN_RS_INVALID_ARGUMENT || !overlaps, "an overlap gave {status}");
}

struct Tensor {
    c: onednn_rs_tensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// `None` for an input.
    request: Option<onednn_rs_request>,
    layout: Layout,
}

impl Tensor {
    fn new(view: TensorRef<'_>, request: Option<onednn_rs_request>) -> Self {
        let (layout, size) = (view.layout(), view.data_type().size());
        let [shape, strides] = [layout.dims(), layout.strides()]
            .map(|values| Vec::from_iter(values.iter().map(|&value| value as i64)));
        let code = match view.data_type() {
            DataType::Bf16 => ONEDNN_RS_DL_BFLOAT,
            DataType::I8 | DataType::I32 | DataType::I64 => ONEDNN_RS_DL_INT,
            DataType::U8 => ONEDNN_RS_DL_UINT,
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

    /// The offset of each byte of the elements and the padding.
    fn bytes(&self) -> Vec<usize> {
        let (mut layout, size) = (self.layout, usize::from(self.c.dl.dtype.bits / 8));
        if let [block] = *layout.blocks() {
            let (mut dims, axis) = (layout.dims().to_vec(), block.axis());
            dims[axis] = dims[axis].next_multiple_of(block.size());
            layout = Layout::blocked(&dims, layout.strides(), axis as isize, block.size()).unwrap();
        }
        let mut starts = Vec::new();
        for_each_index(layout.dims(), |index| starts.push(size * layout.offset(index).unwrap()));
        starts.into_iter().flat_map(|start| start..start + size).collect()
    }
}

struct Call {
    op: onednn_rs_op,
    pass: onednn_rs_pass,
    case: Case,
    /// The inputs, then those that a softmax holds, then the outputs.
    tensors: Vec<Tensor>,
    output_count: usize,
}

impl Call {
    fn new(case: &Case, Fixtures { inputs, outputs, .. }: &mut Fixtures) -> Self {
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

    fn run(&self) -> onednn_rs_status {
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
        if let Op::Loss(loss) = &self.case.problem.op {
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
