//! Prints a tensor's values as `ndarray` prints an array's.

use std::fmt::{self, Display, Formatter};

use half::{bf16, f16};

use super::{DataType, Element, MAX_RANK, Tensor, TensorMut, TensorRef};

/// From this many elements on, long axes show only their ends.
const MANY: usize = 500;
/// The most positions that are then shown of a row or a column, and of any other axis.
const MATRIX_LIMIT: usize = 11;
const STACK_LIMIT: usize = 6;

/// The values in nested brackets. A width or a precision applies to each. A large tensor is
/// abridged, except with `{:#}`.
impl Display for TensorRef<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.layout().is_empty() {
            let rank = self.dims().len();
            return write!(f, "{}{}", "[".repeat(rank), "]".repeat(rank));
        }
        self.try_as_ptr().map_err(|_| fmt::Error)?;
        let write_element = match self.data_type() {
            DataType::F32 => write_element::<f32>,
            DataType::F64 => write_element::<f64>,
            DataType::Bf16 => write_element::<bf16>,
            DataType::F16 => write_element::<f16>,
            DataType::I8 => write_element::<i8>,
            DataType::U8 => write_element::<u8>,
            DataType::I32 => write_element::<i32>,
            DataType::I64 => write_element::<i64>,
            DataType::U32 => write_element::<u32>,
            DataType::Bool => write_element::<bool>,
        };
        let abridges = self.layout().len() >= MANY && !f.alternate();
        Printer { view: self, write_element, abridges, index: [0; _] }.write_axis(0, f)
    }
}

/// Prints the values as a [`TensorRef`] does.
impl Display for TensorMut<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// Prints the values as a [`TensorRef`] does.
impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

fn write_element<T: Element + Display>(
    view: &TensorRef<'_>,
    index: &[usize],
    f: &mut Formatter<'_>,
) -> fmt::Result {
    view.element::<T>(index).expect("the index and the type are the view's").fmt(f)
}

struct Printer<'a> {
    view: &'a TensorRef<'a>,
    write_element: fn(&TensorRef<'_>, &[usize], &mut Formatter<'_>) -> fmt::Result,
    abridges: bool,
    index: [usize; MAX_RANK],
}

impl Printer<'_> {
    /// Writes the part of the tensor that the index selects along the axes before this one.
    fn write_axis(&mut self, axis: usize, f: &mut Formatter<'_>) -> fmt::Result {
        let dims = self.view.dims();
        let Some(&len) = dims.get(axis) else {
            return (self.write_element)(self.view, &self.index[..axis], f);
        };
        let inner_axes = dims.len() - 1 - axis;
        let limit = if inner_axes < 2 { MATRIX_LIMIT } else { STACK_LIMIT };
        let hidden =
            if self.abridges && len > limit { limit / 2..len - limit / 2 } else { len..len };
        let separator = match inner_axes {
            0 => ", ".to_owned(),
            _ => format!(",{}{}", "\n".repeat(inner_axes), " ".repeat(axis + 1)),
        };
        f.write_str("[")?;
        for position in (0..hidden.start).chain(hidden.end..len) {
            if position == hidden.end {
                write!(f, "{separator}...")?;
            }
            f.write_str(if position > 0 { &separator } else { "" })?;
            self.index[axis] = position;
            self.write_axis(axis + 1, f)?;
        }
        f.write_str("]")
    }
}
