//! Views of candle's memory, and new memory for results.

use std::collections::BTreeMap;
use std::iter::zip;
use std::ptr;

use candle_core::{CpuStorage, Error, Result, Storage, Tensor, WithDType};
use onednn::{Element, Format, Layout, Output, TensorRef};

/// A tensor as candle lends it.
pub(crate) type Stored<'a> = (&'a CpuStorage, &'a candle_core::Layout);

pub(crate) trait Float: Element + WithDType {}

impl<T: Element + WithDType> Float for T {}

/// Lends the tensors to `work`, while no other thread can set them.
///
/// A writer that waits for one of candle's locks keeps new readers out. So a storage that several
/// tensors share is locked only once, and all threads lock in the order of the addresses.
pub(crate) fn read_together<R>(
    tensors: &[&Tensor],
    operator: &str,
    work: impl FnOnce(&[Stored<'_>]) -> Result<R>,
) -> Result<R> {
    let address = |tensor: &&Tensor| ptr::from_ref::<Storage>(&tensor.storage_and_layout().0);
    let addresses = Vec::from_iter(tensors.iter().map(address));
    let distinct = BTreeMap::from_iter(zip(&addresses, tensors));
    let locked = distinct.into_iter().map(|(at, tensor)| (at, tensor.storage_and_layout().0));
    let locked = BTreeMap::from_iter(locked);
    let stored = zip(&addresses, tensors).map(|(at, tensor)| match &*locked[at] {
        Storage::Cpu(storage) => Ok((storage, tensor.layout())),
        _ => Err(Error::msg(format_args!("{operator} runs on the CPU only"))),
    });
    work(&stored.collect::<Result<Vec<_>>>()?)
}

/// It is an error if a tensor has another type.
pub(crate) fn views<'a, T: Float>(tensors: &[Stored<'a>]) -> Result<Vec<TensorRef<'a>>> {
    let view = |&(storage, layout): &Stored<'a>| {
        // An empty tensor may start past the end.
        let data =
            T::cpu_storage_as_slice(storage)?.get(layout.start_offset()..).unwrap_or_default();
        TensorRef::strided(data, layout.dims(), layout.stride()).map_err(Error::wrap)
    };
    tensors.iter().map(view).collect()
}

/// Row-major results of the given dims, which are not zeroed first. Those that are not wanted are skipped, and empty.
///
/// # Safety
///
/// If `run` succeeds, it has given each output to an operator that succeeded.
pub(crate) unsafe fn produce<T: Float>(
    results: &[(&[usize], bool)],
    run: impl FnOnce(Vec<Output<'_>>) -> onednn::Result<()>,
) -> Result<Vec<CpuStorage>> {
    let mut buffers = vec![(Vec::<T>::new(), 0); results.len()];
    let mut outputs = Vec::new();
    for ((buffer, len), &(dims, is_wanted)) in zip(&mut buffers, results) {
        if !is_wanted {
            outputs.push(Output::skip(dims));
            continue;
        }
        let layout = Layout::new(dims, Format::Plain).map_err(Error::wrap)?;
        *len = layout.len();
        buffer.try_reserve_exact(*len).map_err(Error::wrap)?;
        outputs.push(Output::uninit(buffer.spare_capacity_mut(), layout).map_err(Error::wrap)?);
    }
    run(outputs).map_err(Error::wrap)?;
    let finish = |(mut buffer, len): (Vec<T>, usize)| {
        // SAFETY: `run` succeeded, so by the caller's promise an operator has initialised so many elements.
        unsafe { buffer.set_len(len) };
        T::to_cpu_storage_owned(buffer)
    };
    Ok(buffers.into_iter().map(finish).collect())
}
