//! Random calls in low precision, which the catalog does not describe, give the bits that Rust gives.

use std::ptr;

use onednn::DataType::{self, F32, I8, U8};
use onednn::{
    Activation, Backend, Concat, Context, Convolution, Dequantize, Linear, Matmul, Operator,
    PackedWeights, Pass, Pooling, Quantization, Quantize, Scale, TensorRef,
};
use onednn_catalog::Random;
use onednn_rs::*;
use onednn_test_support::contexts::shared_context;

use super::handles::Weights;
use super::{Call, Route, Setting, Tensor, last_error, layouts};

pub const CHECKS: [fn(&mut Random); 5] =
    [a_conversion, a_product, a_pooling, a_concat, quantised_weights];

fn context() -> &'static Context {
    shared_context(Backend::Auto)
}

/// Whole numbers that every type holds, in 4 bits too.
fn draw(dims: &[usize], data_type: DataType, random: &mut Random) -> onednn::Tensor {
    let values = Vec::from_iter((0..dims.iter().product()).map(|_| random.below(8) as f32));
    TensorRef::new(&values, dims).unwrap().to_type(data_type).unwrap()
}

/// A scale that Rust and C can each view.
struct AnyScale {
    data_type: DataType,
    scales: Vec<f32>,
    unsigned: Vec<u8>,
    signed: Vec<i8>,
    is_per_channel: bool,
}

impl AnyScale {
    fn whole(random: &mut Random) -> Self {
        Self { is_per_channel: false, ..Self::of_channels(1, random) }
    }

    /// It may still be one for the whole tensor.
    fn of_channels(count: usize, random: &mut Random) -> Self {
        let most = random.pick(&[1, 6]);
        let unsigned = Vec::from_iter((0..count).map(|_| random.below(most) as u8));
        Self {
            data_type: random.pick(&[U8, I8]),
            scales: (0..count).map(|_| random.pick(&[0.25, 0.3, 2.0])).collect(),
            signed: unsigned.iter().map(|&point| -(point as i8)).collect(),
            unsigned,
            is_per_channel: !random.one_in(3),
        }
    }

    fn in_rust(&self) -> Scale<'_> {
        match (self.is_per_channel, self.data_type) {
            (false, U8) => Scale::new(self.scales[0], self.unsigned[0]),
            (false, _) => Scale::new(self.scales[0], self.signed[0]),
            (true, U8) => Scale::per_channel(&self.scales, &self.unsigned),
            (true, _) => Scale::per_channel(&self.scales, &self.signed),
        }
    }

    fn in_c(&self) -> onednn_rs_scale {
        let (type_code, zero_point, zero_points) = match self.data_type {
            U8 => (ONEDNN_RS_DL_UINT, self.unsigned[0].into(), self.unsigned.as_ptr().cast()),
            _ if self.signed.iter().all(|&point| point == 0) => (ONEDNN_RS_DL_INT, 0, ptr::null()),
            _ => (ONEDNN_RS_DL_INT, self.signed[0].into(), self.signed.as_ptr().cast()),
        };
        let (scales, channels) = match self.is_per_channel {
            true => (self.scales.as_ptr(), self.scales.len()),
            false => (ptr::null(), 0),
        };
        onednn_rs_scale {
            type_code,
            scale: self.scales[0],
            zero_point,
            scales,
            zero_points,
            channels,
        }
    }

    fn setting(&self, name: &'static std::ffi::CStr) -> Setting {
        Setting::scales(name, &[self.in_c()])
    }
}

fn call(kind: onednn_rs_kind, settings: Vec<Setting>, inputs: &[TensorRef<'_>]) -> Call {
    let mut call = Call::new(kind, settings, Backend::Auto);
    call.tensors.extend(inputs.iter().map(|&input| Tensor::new(input, None)));
    call
}

/// Runs the call, which has no output yet, by each route.
fn assert_matches(mut call: Call, operator: &dyn Operator, inputs: &[TensorRef<'_>]) {
    layouts::assert_outputs_match(&call, operator, inputs);
    let (layout, data_type) = operator.output_layouts(Pass::Forward, inputs).unwrap()[0];
    let zeros = || onednn::Tensor::zeros(layout, data_type).unwrap();
    let bits = |y: &onednn::Tensor| {
        let floats = y.view().to_type(F32).unwrap().into_vec().unwrap();
        Vec::from_iter(floats.into_iter().map(f32::to_bits))
    };
    let mut expected = zeros();
    operator.run(Pass::Forward, inputs, &mut [expected.overwrite()]).unwrap();
    for route in Route::ALL {
        let mut found = zeros();
        call.tensors.push(Tensor::new(found.view_mut().view(), Some(ONEDNN_RS_OVERWRITE)));
        assert_eq!(call.run(route), ONEDNN_RS_OK, "{route:?}, {operator:?}: {}", last_error());
        call.tensors.pop();
        assert_eq!(bits(&found), bits(&expected), "{route:?}, {operator:?}");
    }
}

fn a_conversion(random: &mut Random) {
    let (dims, axis) = ([1 + random.below(5), 1 + random.below(40)], random.below(2));
    let scale = AnyScale::of_channels(dims[axis], random);
    let settings = vec![scale.setting(c"scale"), Setting::integer(c"axis", axis)];
    let (floats, bytes) = (draw(&dims, F32, random), draw(&dims, scale.data_type, random));
    let (x, q) = ([floats.view()], [bytes.view()]);
    let quantize = Quantize::new(scale.in_rust()).axis(axis as isize).context(context());
    assert_matches(call(ONEDNN_RS_QUANTIZE, settings.clone(), &x), &quantize, &x);
    let dequantize = Dequantize::new(scale.in_rust()).axis(axis as isize).context(context());
    assert_matches(call(ONEDNN_RS_DEQUANTIZE, settings, &q), &dequantize, &q);
}

fn a_product(random: &mut Random) {
    let [rows, ins, outs] = [4, 20, 20].map(|most| 1 + random.below(most));
    let kind = random.pick(&[ONEDNN_RS_MATMUL, ONEDNN_RS_LINEAR, ONEDNN_RS_CONVOLUTION]);
    let [x_dims, w_dims, y_dims] = match kind {
        ONEDNN_RS_MATMUL => [vec![rows, ins], vec![ins, outs], vec![rows, outs]],
        ONEDNN_RS_LINEAR => [vec![rows, ins], vec![outs, ins], vec![rows, outs]],
        _ => [vec![1, ins, rows, 5], vec![outs, ins, 3, 3], vec![1, outs, rows, 5]],
    };
    let [of_x, of_y, of_residual] = [(); 3].map(|()| AnyScale::whole(random));
    let of_w = AnyScale::of_channels(outs, random);
    let (x, w) = (draw(&x_dims, of_x.data_type, random), draw(&w_dims, of_w.data_type, random));
    let (bias, residual) =
        (draw(&[outs], F32, random), draw(&y_dims, of_residual.data_type, random));

    let mut inputs = [x.view(), w.view()];
    let mut call = call(kind, vec![of_x.setting(c"x_scale"), of_w.setting(c"w_scale")], &inputs);
    let (scale_x, scale_w, relu) = (of_x.in_rust(), of_w.in_rust(), Activation::Relu);
    let mut product = match kind {
        ONEDNN_RS_MATMUL => Matmul::new().quantized(scale_x, scale_w),
        ONEDNN_RS_LINEAR => Linear::new().bias(&bias).quantized(scale_x, scale_w),
        _ => {
            let fused = Setting::integer(c"activation", ONEDNN_RS_RELU);
            call.settings.extend([Setting::integer(c"padding", 1), fused]);
            Convolution::new()
                .padding(&[1])
                .bias(&bias)
                .activation(relu)
                .quantized(scale_x, scale_w)
        }
    };
    if kind != ONEDNN_RS_MATMUL {
        call.tensors.push(Tensor::held(bias.view(), "bias"));
    }
    if random.one_in(2) {
        call.tensors.push(Tensor::held(residual.view(), "residual"));
        call.settings.push(of_residual.setting(c"residual_scale"));
        product = product.residual(&residual, of_residual.in_rust());
    }
    if random.one_in(2) {
        call.settings.push(of_y.setting(c"y_scale"));
        product = product.output(of_y.in_rust());
    }
    let packed = PackedWeights::new(&w).unwrap();
    if random.one_in(2) {
        let plain = call.tensors.remove(1);
        // SAFETY: the tensor is alive.
        let weights = unsafe { Weights::new(&plain.c, ONEDNN_RS_UNQUANTIZED) };
        call.tensors.insert(1, plain.replaced_by(weights.unwrap()));
        inputs[1] = packed.view();
    }
    assert_matches(call, &product.context(context()), &inputs);
}

fn a_pooling(random: &mut Random) {
    let [of_x, of_y] = [(); 2].map(|()| AnyScale::whole(random));
    let x = draw(&[1, 1 + random.below(20), 4, 5], of_x.data_type, random);
    let mut settings = vec![of_x.setting(c"x_scale"), of_y.setting(c"y_scale")];
    let (kind, pooling) = random.pick(&[
        (ONEDNN_RS_MAX_POOLING, Pooling::max(&[2, 3])),
        (ONEDNN_RS_AVERAGE_POOLING, Pooling::average(&[2, 3])),
        (ONEDNN_RS_GLOBAL_AVERAGE_POOLING, Pooling::global_average()),
    ]);
    if kind != ONEDNN_RS_GLOBAL_AVERAGE_POOLING {
        settings.push(Setting::integers(c"kernel", &[2, 3]));
    }
    let pooling = pooling.context(context()).quantized(of_x.in_rust()).output(of_y.in_rust());
    assert_matches(call(kind, settings, &[x.view()]), &pooling, &[x.view()]);
}

fn a_concat(random: &mut Random) {
    let of_y = AnyScale::whole(random);
    let of_parts = Vec::from_iter((0..1 + random.below(4)).map(|_| AnyScale::whole(random)));
    let parts = Vec::from_iter(of_parts.iter().map(|it| draw(&[2, 9], it.data_type, random)));
    let parts = Vec::from_iter(parts.iter().map(onednn::Tensor::view));
    let settings = vec![
        Setting::scales(c"x_scale", &Vec::from_iter(of_parts.iter().map(AnyScale::in_c))),
        of_y.setting(c"y_scale"),
        Setting::integer(c"axis", 1),
    ];
    let scales = Vec::from_iter(of_parts.iter().map(AnyScale::in_rust));
    let concat = Concat::new(1).context(context()).quantized(&scales).output(of_y.in_rust());
    assert_matches(call(ONEDNN_RS_CONCAT, settings, &parts), &concat, &parts);
}

/// A linear layer on weights that are quantised here, or were so already.
fn quantised_weights(random: &mut Random) {
    let [rows, ins, outs] = [6, 100, 20].map(|most| 1 + random.below(most));
    let (bits, quantization) =
        random.pick(&[(ONEDNN_RS_INT8, Quantization::Int8), (ONEDNN_RS_INT4, Quantization::Int4)]);
    let (x, floats) = (draw(&[rows, ins], F32, random), draw(&[outs, ins], F32, random));
    let (group, of_scales) = match quantization {
        Quantization::Int4 => (32, vec![outs, ins.div_ceil(32)]),
        _ => (0, vec![outs]),
    };
    let [values, zero_points] = [&[outs, ins][..], &of_scales].map(|dims| draw(dims, U8, random));
    let scales = draw(&of_scales, F32, random);
    let [w, described @ ..] =
        [&floats, &values, &scales, &zero_points].map(|it| Tensor::new(it.view(), None));
    // SAFETY: the tensors are alive.
    let (weights, packed) = unsafe {
        let imported = || Weights::import(&described.each_ref().map(|it| it.c), bits, group);
        match (random.one_in(2), group) {
            (true, _) => {
                (Weights::new(&w.c, bits), PackedWeights::quantized(&floats, quantization))
            }
            (false, 0) => (imported(), PackedWeights::from_int8(&values, &scales, &zero_points)),
            (false, _) => {
                (imported(), PackedWeights::from_int4(&values, group, &scales, &zero_points))
            }
        }
    };
    let (weights, packed) = (weights.unwrap(), packed.unwrap());
    assert_eq!(weights.size(), packed.size());
    let mut call = call(ONEDNN_RS_LINEAR, Vec::new(), &[x.view()]);
    call.tensors.push(w.replaced_by(weights));
    assert_matches(call, &Linear::new().context(context()), &[x.view(), packed.view()]);
}
