//! The outputs and inputs that hold positions, as i32, u32 or i64.

use std::ops::Range;

use crate::kernel::layers::positions::are_within;
use crate::ops::{Definition, Pass};
use crate::tensor::Spec;
use crate::{DataType, Element, Error, Output, Result, Tensor, TensorRef};

/// The name of any tensor that holds positions.
pub(super) const INDICES: &str = "indices";

/// What an index may name.
pub(super) struct Indexed {
    pub(super) count: usize,
    /// Their name in a message.
    pub(super) things: &'static str,
    /// Whether -1 stands for none of them.
    pub(super) may_be_none: bool,
}

impl Indexed {
    /// Checks each index, on up to this many threads.
    pub(super) fn check(&self, indices: &TensorRef<'_>, threads: usize) -> Result<()> {
        let Self { count, things, may_be_none } = *self;
        let range = -i64::from(may_be_none)..i64::try_from(count).unwrap_or(i64::MAX);
        let wrong = match indices.data_type() {
            DataType::I32 => first_outside::<i32>(indices, range, threads),
            DataType::U32 => first_outside::<u32>(indices, range, threads),
            _ => first_outside::<i64>(indices, range, threads),
        };
        wrong?.map_or(Ok(()), |index| {
            let or_none = if may_be_none { "-1, or " } else { "" };
            let expected = format_args!("{or_none}one of the {count} {things}, counted from 0");
            Err(Error::invalid("index", expected, index))
        })
    }
}

fn first_outside<T: Element + Into<i64>>(
    indices: &TensorRef<'_>,
    range: Range<i64>,
    threads: usize,
) -> Result<Option<i64>> {
    if indices.end_to_end::<T>()?.is_some_and(|all| are_within(all, &range, threads)) {
        return Ok(None);
    }
    Ok(indices.find(|index: T| !range.contains(&index.into()))?.map(T::into))
}

/// Runs a forward pass whose outputs are values and their indices, into new tensors of one layout.
pub(super) fn apply_with_indices(
    operator: &impl Definition,
    x: &[TensorRef<'_>],
) -> Result<(Tensor, Tensor)> {
    let (spec, mut indices) = (operator.result(x)?, None);
    let values = Tensor::produce(&spec, |values| {
        let run = |indices: Output<'_>| operator.run(Pass::Forward, x, &mut [values, indices]);
        indices = Some(Tensor::produce(&Spec { data_type: DataType::I64, ..spec }, run)?);
        Ok(())
    })?;
    Ok((values, indices.expect("it was produced with the values")))
}
