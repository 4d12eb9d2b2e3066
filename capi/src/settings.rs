//! An operator's settings: one list of typed values, which the operator takes by name.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

#[cfg(feature = "layers")]
use onednn::Scale;
use onednn::TensorRef;

use crate::status::{Failure, Result};
use crate::{ONEDNN_RS_INVALID_ARGUMENT, foreign, onednn_rs_op, onednn_rs_tensor, view};

/// No operator has half as many.
const MAX_SETTINGS: usize = 32;

/// What a setting holds.
pub type onednn_rs_value_type = i32;

/// `integer`. A flag is an integer that is 0 or 1.
pub const ONEDNN_RS_INTEGER: onednn_rs_value_type = 1;
/// `real`. An integer will do in its place.
pub const ONEDNN_RS_REAL: onednn_rs_value_type = 2;
/// A list: `count` of `int64_t` at `items`. An integer will do for a list of one.
pub const ONEDNN_RS_INTEGERS: onednn_rs_value_type = 3;
/// One `onednn_rs_tensor` at `items`.
pub const ONEDNN_RS_TENSOR: onednn_rs_value_type = 4;
/// `count` of `onednn_rs_scale` at `items`.
pub const ONEDNN_RS_SCALES: onednn_rs_value_type = 5;

/// One setting of an operator, as `onednn_rs_integer` and its fellows make it. The comment of each
/// kind lists its settings, which mean what the manual says of the Rust methods of their names.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_op_setting {
    /// Such as "stride".
    pub name: *const c_char,
    /// Which of the fields below hold the value. The others are ignored.
    pub value_type: onednn_rs_value_type,
    /// An integer or a flag.
    pub integer: i64,
    /// A real number.
    pub real: f64,
    /// Integers, a tensor or scales.
    pub items: *const c_void,
    /// How many integers or scales there are.
    pub count: usize,
}

/// The checked settings of one call.
#[derive(Default)]
pub(crate) struct Settings<'a> {
    entries: Vec<Entry<'a>>,
    tensors: Vec<SettingTensor<'a>>,
    #[cfg(feature = "layers")]
    scales: Vec<Scale<'a>>,
}

struct Entry<'a> {
    name: &'a str,
    value: Value<'a>,
    is_taken: Cell<bool>,
}

pub(crate) enum Value<'a> {
    Integer(i64),
    Real(f64),
    Integers(&'a [i64]),
    /// A place among the tensors.
    Tensor(usize),
    /// Places among the scales.
    #[cfg(feature = "layers")]
    Scales(std::ops::Range<usize>),
}

/// Memory that a setting points at, and that no output may overlap.
pub(crate) struct SettingTensor<'a> {
    pub(crate) name: &'a str,
    pub(crate) view: TensorRef<'a>,
    pub(crate) is_packed: bool,
}

impl<'a> Settings<'a> {
    /// Replaces the settings by those of `op`.
    ///
    /// # Safety
    ///
    /// Each pointer in `op` that is not null leads to what it describes, for as long as the settings are used.
    #[inline]
    pub(crate) unsafe fn read(&mut self, op: &onednn_rs_op) -> Result<()> {
        self.entries.clear();
        self.tensors.clear();
        #[cfg(feature = "layers")]
        self.scales.clear();
        if op.setting_count > MAX_SETTINGS {
            let expected = format_args!("at most {MAX_SETTINGS}");
            return Err(Failure::invalid("setting_count", expected, op.setting_count));
        }
        // SAFETY: the caller's promise carries over.
        unsafe {
            self.read_fields(op)?;
            for setting in foreign::array("settings", op.settings, op.setting_count)? {
                self.read_item(setting)?;
            }
        }
        Ok(())
    }

    /// Reads the fields that stand for items of the list.
    ///
    /// # Safety
    ///
    /// That of [`read`](Self::read).
    #[inline]
    unsafe fn read_fields(&mut self, op: &onednn_rs_op) -> Result<()> {
        let tensors = [
            ("mask", op.mask),
            ("lengths", op.lengths),
            ("bias", op.bias),
            ("temperatures", op.temperatures),
        ];
        for (name, tensor) in tensors.into_iter().filter(|(_, tensor)| !tensor.is_null()) {
            // SAFETY: the caller vouches for the tensor.
            let value = unsafe { self.read_tensor(name, tensor) };
            self.add(name, value)?;
        }
        // SAFETY: the caller vouches for the label.
        if let Some(&label) = unsafe { foreign::optional("ignored_label", op.ignored_label)? } {
            // It is a number, so an operator that has no use for it ignores it.
            let (value, is_taken) = (Value::Integer(label), Cell::new(true));
            self.entries.push(Entry { name: "ignoring", value, is_taken });
        }
        Ok(())
    }

    /// # Safety
    ///
    /// That of [`read`](Self::read).
    unsafe fn read_item(&mut self, setting: &onednn_rs_op_setting) -> Result<()> {
        let &onednn_rs_op_setting { name, value_type, integer, real, items, count } = setting;
        foreign::check("name of a setting", name)?;
        // SAFETY: the pointer was just checked, and the caller vouches for the string.
        let name = unsafe { CStr::from_ptr(name) };
        let name = name
            .to_str()
            .map_err(|_| Failure::invalid("name of a setting", "UTF-8", format!("{name:?}")))?;
        // SAFETY: the caller vouches that the items have the stated type and count.
        let value = unsafe {
            match value_type {
                ONEDNN_RS_INTEGER => Ok(Value::Integer(integer)),
                ONEDNN_RS_REAL => Ok(Value::Real(real)),
                ONEDNN_RS_INTEGERS => {
                    foreign::array("items", items.cast(), count).map(Value::Integers)
                }
                ONEDNN_RS_TENSOR => self.read_tensor(name, items.cast()),
                #[cfg(feature = "layers")]
                ONEDNN_RS_SCALES => foreign::array("items", items.cast(), count)
                    .and_then(|scales| self.read_scales(name, scales)),
                #[cfg(not(feature = "layers"))]
                ONEDNN_RS_SCALES => Err(Failure::without_layers("a scale")),
                other => Err(Failure::invalid("value_type", "1 to 5", other)),
            }
        };
        self.add(name, value)
    }

    /// # Safety
    ///
    /// That of [`read`](Self::read).
    unsafe fn read_tensor(
        &mut self,
        name: &'a str,
        tensor: *const onednn_rs_tensor,
    ) -> Result<Value<'a>> {
        // SAFETY: the caller vouches for the description and for its memory.
        unsafe {
            let tensor = foreign::required("tensor", tensor)?;
            let is_packed = tensor.is_packed();
            view::input(tensor, |view| self.tensors.push(SettingTensor { name, view, is_packed }))?;
        }
        Ok(Value::Tensor(self.tensors.len() - 1))
    }

    /// # Safety
    ///
    /// That of [`read`](Self::read).
    #[cfg(feature = "layers")]
    unsafe fn read_scales(
        &mut self,
        name: &'a str,
        scales: &[crate::onednn_rs_scale],
    ) -> Result<Value<'a>> {
        let start = self.scales.len();
        crate::call::reserve(&mut self.scales, scales.len())?;
        for scale in scales {
            crate::call::reserve(&mut self.tensors, 2)?;
            let borrowed = |view| self.tensors.push(SettingTensor { name, view, is_packed: false });
            // SAFETY: the caller vouches for the arrays.
            self.scales.push(unsafe { scale.read(borrowed)? });
        }
        Ok(Value::Scales(start..self.scales.len()))
    }

    fn add(&mut self, name: &'a str, value: Result<Value<'a>>) -> Result<()> {
        let value = value.map_err(|failure| failure.about(name))?;
        if self.entries.iter().any(|entry| entry.name == name) {
            return Err(refusal(format_args!("the setting {name:?} is given twice")));
        }
        self.entries.push(Entry { name, value, is_taken: Cell::new(false) });
        Ok(())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn tensors(&self) -> &[SettingTensor<'a>] {
        &self.tensors
    }

    /// The room of the one list that has no fixed limit.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        #[cfg(feature = "layers")]
        return self.scales.capacity();
        #[cfg(not(feature = "layers"))]
        0
    }

    /// Takes a setting, if it was given.
    #[inline]
    pub(crate) fn get<'s, T: FromValue<'s>>(&'s self, name: &str) -> Result<Option<T>> {
        let Some(entry) = self.entries.iter().find(|entry| entry.name == name) else {
            return Ok(None);
        };
        entry.is_taken.set(true);
        match T::from_value(&entry.value, self) {
            Some(value) => Ok(Some(value)),
            None => Err(Failure::invalid(name, T::EXPECTED, entry.value.describe())),
        }
    }

    /// Takes a setting that has no default.
    #[cfg(feature = "layers")]
    pub(crate) fn need<'s, T: FromValue<'s>>(&'s self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| {
            refusal(format_args!("this operator needs the setting {name:?}: {}", T::EXPECTED))
        })
    }

    /// Refuses a setting that the operator has not asked for, since it would have no effect.
    #[inline]
    pub(crate) fn check_all_taken(&self) -> Result<()> {
        match self.entries.iter().find(|entry| !entry.is_taken.get()) {
            None => Ok(()),
            Some(Entry { name, .. }) => Err(refusal(format_args!(
                "this operator has no use for the setting {name:?}: see its kind in onednn_rs.h"
            ))),
        }
    }
}

#[cold]
fn refusal(message: impl std::fmt::Display) -> Failure {
    Failure::new(ONEDNN_RS_INVALID_ARGUMENT, message)
}

impl Value<'_> {
    #[cold]
    fn describe(&self) -> String {
        match self {
            Self::Integer(integer) => integer.to_string(),
            Self::Real(real) => format!("the real {real}"),
            Self::Integers(list) if list.len() <= onednn::MAX_RANK => format!("{list:?}"),
            Self::Integers(list) => format!("{} integers", list.len()),
            Self::Tensor(_) => "a tensor".into(),
            #[cfg(feature = "layers")]
            Self::Scales(places) => format!("{} scales", places.len()),
        }
    }
}

/// A type as which an operator can take a setting.
pub(crate) trait FromValue<'s>: Sized {
    const EXPECTED: &'static str;

    fn from_value(value: &'s Value<'s>, settings: &'s Settings<'s>) -> Option<Self>;
}

macro_rules! from_value {
    ($type:ty, $expected:literal, |$settings:pat_param| { $($arms:tt)* }) => {
        impl<'s> FromValue<'s> for $type {
            const EXPECTED: &'static str = $expected;

            #[inline]
            fn from_value(value: &'s Value<'s>, $settings: &'s Settings<'s>) -> Option<Self> {
                match value {
                    $($arms)*
                    _ => None,
                }
            }
        }
    };
}

from_value!(i64, "an integer", |_| { &Value::Integer(integer) => Some(integer), });
from_value!(i32, "an integer of 32 bits", |_| { &Value::Integer(it) => it.try_into().ok(), });
from_value!(usize, "an integer from 0 up", |_| { &Value::Integer(it) => it.try_into().ok(), });
from_value!(bool, "a flag, 0 or 1", |_| { &Value::Integer(flag @ (0 | 1)) => Some(flag == 1), });
from_value!(f64, "a number", |_| {
    &Value::Real(real) => Some(real),
    &Value::Integer(integer) => Some(integer as f64),
});
from_value!(&'s [isize], "a list of integers", |_| {
    Value::Integer(only) => Some(signed(slice::from_ref(only))),
    Value::Integers(list) => Some(signed(list)),
});
from_value!(&'s [usize], "a list of integers from 0 up", |_| {
    Value::Integer(only) => unsigned(slice::from_ref(only)),
    Value::Integers(list) => unsigned(list),
});
from_value!(&'s TensorRef<'s>, "a tensor", |settings| {
    &Value::Tensor(place) => Some(&settings.tensors[place].view),
});
#[cfg(feature = "layers")]
from_value!(&'s [Scale<'s>], "scales", |settings| {
    Value::Scales(places) => Some(&settings.scales[places.clone()]),
});
#[cfg(feature = "layers")]
from_value!(Scale<'s>, "one scale", |settings| {
    Value::Scales(places) if places.len() == 1 => Some(settings.scales[places.start]),
});

pub(crate) fn signed(list: &[i64]) -> &[isize] {
    const { assert!(size_of::<isize>() == size_of::<i64>()) };
    // SAFETY: the two integer types have the same size, just asserted.
    unsafe { &*(ptr::from_ref(list) as *const [isize]) }
}

/// The same integers, unless one is negative.
pub(crate) fn unsigned(list: &[i64]) -> Option<&[usize]> {
    // SAFETY: `usize` has the size of `isize`, and any bits are valid for it.
    let same = unsafe { &*(ptr::from_ref(signed(list)) as *const [usize]) };
    list.iter().all(|&integer| integer >= 0).then_some(same)
}
