//! Checks the values of lengths, which are i32, u32 or i64.

use crate::{DataType, Error, Result, TensorRef};

/// The first element that is negative, or not below `end`.
#[inline]
fn first_outside(tensor: &TensorRef<'_>, end: u64) -> Result<Option<i64>> {
    // Cast to an unsigned type, a negative number is too large, so one comparison checks both ends.
    Ok(match tensor.data_type() {
        DataType::I32 => {
            let end = end.min(1 << 31) as u32;
            tensor.find(|value: i32| value as u32 >= end)?.map(i64::from)
        }
        DataType::U32 => match u32::try_from(end) {
            Ok(end) => tensor.find(|value: u32| value >= end)?.map(i64::from),
            Err(_) => None,
        },
        _ => tensor.find(|value: i64| value as u64 >= end)?,
    })
}

pub(super) fn check_lengths_up_to(lengths: &TensorRef<'_>, longest: usize) -> Result<()> {
    first_outside(lengths, longest as u64 + 1)?.map_or(Ok(()), |length| {
        Err(Error::invalid("lengths", format_args!("values from 0 to {longest}"), length))
    })
}
