//! The settings of a call from C.

use std::ffi::{CStr, c_void};
use std::ptr;

use onednn_catalog::{SpeltSetting, SpeltValue};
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
        b"alpha" => op.alpha = setting.real,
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

/// The integer that the header defines as `ONEDNN_RS_` and this name.
pub(super) fn constant(name: &str) -> i32 {
    const HEADER: &str = include_str!("../../../include/onednn_rs.h");
    let start = format!("#define ONEDNN_RS_{name} ");
    let value = HEADER.lines().find_map(|line| line.strip_prefix(&start));
    let value = value.unwrap_or_else(|| panic!("the header lacks {start}"));
    value.trim_start_matches("(onednn_rs_kind)").parse().unwrap()
}

impl From<SpeltSetting> for Setting {
    fn from(SpeltSetting { name, value }: SpeltSetting) -> Self {
        match value {
            SpeltValue::Integer(integer) => Self::integer(name, integer),
            SpeltValue::Real(real) => Self::real(name, real),
            SpeltValue::Integers(list) => Self::integers(name, &list),
            SpeltValue::Constant(named) => Self::integer(name, constant(named)),
        }
    }
}
