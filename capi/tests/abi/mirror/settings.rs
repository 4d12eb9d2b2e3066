//! An operator of the catalog as a kind and its settings.

use std::ffi::{CStr, c_void};
use std::ptr;

use onednn::Activation;
use onednn_catalog::{Fold, Function, Fused, Joining, Op, Over, Pool, Reduction, Window};
use onednn_rs::*;

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: &'static CStr,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Integer(i64),
    Real(f64),
    Integers(Vec<i64>),
    Scales(Vec<onednn_rs_scale>),
}

fn pointing(
    name: &CStr,
    value_type: onednn_rs_value_type,
    items: *const c_void,
    count: usize,
) -> onednn_rs_op_setting {
    onednn_rs_op_setting { name: name.as_ptr(), value_type, integer: 0, real: 0.0, items, count }
}

pub fn tensor(name: &CStr, tensor: &onednn_rs_tensor) -> onednn_rs_op_setting {
    pointing(name, ONEDNN_RS_TENSOR, ptr::from_ref(tensor).cast(), 1)
}

impl Setting {
    pub fn integer(name: &'static CStr, integer: impl TryInto<i64>) -> Self {
        Self { name, value: Value::Integer(integer.try_into().ok().expect("it fits")) }
    }

    pub fn real(name: &'static CStr, real: f64) -> Self {
        Self { name, value: Value::Real(real) }
    }

    pub fn integers(name: &'static CStr, list: &[impl TryInto<i64> + Copy]) -> Self {
        let widened = list.iter().map(|&each| each.try_into().ok().expect("it fits"));
        Self { name, value: Value::Integers(widened.collect()) }
    }

    pub fn scales(name: &'static CStr, scales: &[onednn_rs_scale]) -> Self {
        Self { name, value: Value::Scales(scales.to_vec()) }
    }

    pub fn in_c(&self) -> onednn_rs_op_setting {
        let number = |value_type| pointing(self.name, value_type, ptr::null(), 0);
        match &self.value {
            &Value::Integer(integer) => {
                onednn_rs_op_setting { integer, ..number(ONEDNN_RS_INTEGER) }
            }
            &Value::Real(real) => onednn_rs_op_setting { real, ..number(ONEDNN_RS_REAL) },
            Value::Integers(it) => {
                pointing(self.name, ONEDNN_RS_INTEGERS, it.as_ptr().cast(), it.len())
            }
            Value::Scales(it) => {
                pointing(self.name, ONEDNN_RS_SCALES, it.as_ptr().cast(), it.len())
            }
        }
    }
}

/// Puts the setting in its field of `op`, if it has one, and says whether it has.
pub(super) fn move_to_field(setting: &onednn_rs_op_setting, op: &mut onednn_rs_op) -> bool {
    // SAFETY: the name came from a `CStr` that is still alive.
    match unsafe { CStr::from_ptr(setting.name) }.to_bytes() {
        b"axis" => op.axis = setting.integer as i32,
        b"alpha" if op.kind < ONEDNN_RS_MATMUL => op.alpha = setting.real,
        b"temperature" => op.temperature = setting.real,
        b"smoothing" => op.smoothing = setting.real,
        b"reduction" => op.reduction = setting.integer as i32,
        b"ignoring" => op.ignored_label = &setting.integer,
        b"causal" => (op.is_causal, op.causal_offset) = (1, setting.integer as usize),
        b"mask" => op.mask = setting.items.cast(),
        b"lengths" => op.lengths = setting.items.cast(),
        b"bias" => op.bias = setting.items.cast(),
        b"temperatures" => op.temperatures = setting.items.cast(),
        _ => return false,
    }
    true
}

pub(super) fn kind(op: &Op) -> onednn_rs_kind {
    match op {
        Op::Softmax(softmax) if softmax.is_log => ONEDNN_RS_LOG_SOFTMAX,
        Op::Softmax(_) => ONEDNN_RS_SOFTMAX,
        Op::Loss(_) => ONEDNN_RS_CROSS_ENTROPY,
        Op::Activation(activation) => activation_kind(*activation),
        Op::Arithmetic(arithmetic) => arithmetic_kind(arithmetic.function),
        Op::Prelu(_) => ONEDNN_RS_PRELU,
        Op::Concat(concat) => match concat.joining {
            Joining::Concat => ONEDNN_RS_CONCAT,
            Joining::Split => ONEDNN_RS_SPLIT,
            Joining::Stack => ONEDNN_RS_STACK,
        },
        Op::Sum(_) => ONEDNN_RS_SUM,
        Op::Reorder => ONEDNN_RS_REORDER,
        Op::Matmul(_) => ONEDNN_RS_MATMUL,
        Op::Linear(_) => ONEDNN_RS_LINEAR,
        Op::Convolution(_) => ONEDNN_RS_CONVOLUTION,
        Op::Pooling(pooling) => match (pooling.pool, pooling.is_global) {
            (Pool::Max, false) => ONEDNN_RS_MAX_POOLING,
            (Pool::Max, true) => ONEDNN_RS_GLOBAL_MAX_POOLING,
            (_, false) => ONEDNN_RS_AVERAGE_POOLING,
            (_, true) => ONEDNN_RS_GLOBAL_AVERAGE_POOLING,
        },
        Op::Norm(norm) => match norm.over {
            Over::Batch => ONEDNN_RS_BATCH_NORM,
            Over::Layer(_) => ONEDNN_RS_LAYER_NORM,
            Over::Rms(_) => ONEDNN_RS_RMS_NORM,
        },
        Op::Reduce(reduce) => match reduce.fold {
            Fold::Sum => ONEDNN_RS_SUM_OVER,
            Fold::Mean => ONEDNN_RS_MEAN_OVER,
            Fold::Max => ONEDNN_RS_MAX_OVER,
            Fold::Min => ONEDNN_RS_MIN_OVER,
            Fold::Product => panic!("only a primitive multiplies along an axis"),
        },
        Op::Attention(_) => ONEDNN_RS_ATTENTION,
        Op::Rotary(_) => ONEDNN_RS_ROTARY,
        Op::Embedding(_) => ONEDNN_RS_EMBEDDING,
        Op::TopK(_) => ONEDNN_RS_TOP_K,
        Op::ArgMax(_) => ONEDNN_RS_ARG_MAX,
        Op::Dropout(_) => ONEDNN_RS_DROPOUT,
    }
}

/// The settings that are no tensors.
pub(super) fn numbers(op: &Op) -> Vec<Setting> {
    let (real, axis) = (Setting::real, |axis: isize| Setting::integer(c"axis", axis));
    let causal = |cached: Option<usize>| {
        cached.map(|it| Setting::integer(c"causal", it.min(i64::MAX as usize)))
    };
    let flag = |name, is_set: bool| Setting::integer(name, is_set);
    match op {
        Op::Softmax(it) => {
            let always = [axis(it.axis), real(c"temperature", it.temperature)];
            always.into_iter().chain(causal(it.causal)).collect()
        }
        Op::Loss(it) => {
            let reduction = match it.reduction {
                Reduction::Mean => ONEDNN_RS_REDUCE_MEAN,
                Reduction::Sum => ONEDNN_RS_REDUCE_SUM,
                Reduction::PerLane => ONEDNN_RS_REDUCE_NONE,
            };
            let reduction = Setting::integer(c"reduction", reduction);
            let ignoring = (it.ignored != -100).then(|| Setting::integer(c"ignoring", it.ignored));
            let always = [axis(it.axis), real(c"smoothing", it.smoothing), reduction];
            always.into_iter().chain(ignoring).collect()
        }
        Op::Activation(activation) => Vec::from_iter(alpha(*activation)),
        Op::Concat(it) => vec![axis(it.axis)],
        Op::Linear(it) => fused(&it.fused),
        Op::Convolution(it) => {
            [window(&it.window), fused(&it.fused), vec![Setting::integer(c"groups", it.groups)]]
                .concat()
        }
        Op::Pooling(it) if !it.is_global => {
            let mut all = window(&it.window);
            all.extend([
                Setting::integers(c"kernel", &it.kernel),
                flag(c"ceil_mode", it.ceil_mode),
            ]);
            if it.pool != Pool::Max {
                all.push(flag(c"exclude_padding", it.pool == Pool::AverageWithoutPadding));
            }
            all
        }
        Op::Norm(it) => match it.over {
            Over::Batch => vec![real(c"epsilon", it.epsilon), flag(c"frozen", it.is_frozen)],
            Over::Layer(axes) | Over::Rms(axes) => {
                vec![real(c"epsilon", it.epsilon), Setting::integer(c"last_axes", axes)]
            }
        },
        Op::Reduce(it) => {
            vec![Setting::integers(c"axes", &it.axes), flag(c"keep_dims", it.keep_dims)]
        }
        Op::Attention(it) => it
            .scale
            .map(|scale| real(c"scale", scale))
            .into_iter()
            .chain(causal(it.causal))
            .collect(),
        Op::Rotary(it) => vec![flag(c"interleaved", it.is_interleaved)],
        Op::TopK(it) => {
            vec![Setting::integer(c"k", it.k), axis(it.axis), flag(c"smallest", it.is_smallest)]
        }
        Op::ArgMax(it) => vec![axis(it.axis), flag(c"keep_dims", it.keep_dims)],
        Op::Dropout(it) => {
            vec![
                real(c"probability", it.probability),
                Setting::integer(c"seed", it.seed.cast_signed()),
            ]
        }
        _ => Vec::new(),
    }
}

fn window(window: &Window) -> Vec<Setting> {
    let lists = [
        (c"stride", &window.stride),
        (c"padding", &window.padding),
        (c"end_padding", &window.end_padding),
        (c"dilation", &window.dilation),
    ];
    lists.iter().filter_map(|(name, list)| Some(Setting::integers(name, list.as_ref()?))).collect()
}

fn fused(fused: &Fused) -> Vec<Setting> {
    let kind = fused.activation.map(|it| Setting::integer(c"activation", activation_kind(it)));
    kind.into_iter().chain(fused.activation.and_then(alpha)).collect()
}

fn alpha(activation: Activation) -> Option<Setting> {
    match activation {
        Activation::LeakyRelu(alpha) | Activation::Elu(alpha) => {
            Some(Setting::real(c"alpha", alpha))
        }
        _ => None,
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
