//! Gives a program its inputs in the layouts that it wants.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::store::Arrangement;
use super::{Relayout, WeightStore};
use crate::plan::place::Few;
use crate::runtime::scratch::with_scratch;
use crate::tensor::buffer::ALIGNMENT;
use crate::{DataType, Format, Layout, Result, TensorRef};

/// A packed layout in which a program reads one of its inputs. The packed bytes reach it as a further input.
pub(in crate::plan) struct Packing {
    pub(in crate::plan) input: usize,
    pub(in crate::plan) relayout: Arc<Relayout>,
    /// Whether the program reads the input in this layout alone. Otherwise each run makes it from the plain one.
    pub(in crate::plan) is_stored: bool,
}

/// What a program wants of its inputs.
pub(in crate::plan) struct Wants<'a> {
    pub(in crate::plan) packings: &'a [Packing],
    /// Tells whether any step reads the input of this index in its plain layout.
    pub(in crate::plan) reads: &'a dyn Fn(usize) -> bool,
    pub(in crate::plan) threads: usize,
}

impl Wants<'_> {
    /// The packed weights that the program needs, each with its index and the layout that it should have.
    fn of<'t>(
        &self,
        inputs: &[TensorRef<'t>],
    ) -> impl Iterator<Item = (usize, &'t WeightStore, Arrangement)> {
        inputs.iter().enumerate().filter_map(|(index, input)| {
            let store = WeightStore::of(input)?;
            match self.packings.iter().find(|packing| packing.input == index) {
                Some(Packing { relayout, is_stored, .. }) => {
                    Some((index, store, is_stored.then(|| Arc::clone(relayout))))
                }
                None => (self.reads)(index).then_some((index, store, None)),
            }
        })
    }
}

/// Lays out the packed weights among the inputs that are still plain. Returns the bytes of those
/// that have another layout, which the next run would convert.
///
/// # Safety
///
/// The inputs are those that the program was built for.
pub(in crate::plan) unsafe fn pack_ahead(
    wants: &Wants<'_>,
    inputs: &[TensorRef<'_>],
) -> Result<usize> {
    let mut converted = 0;
    for (index, store, wanted) in wants.of(inputs) {
        if store.is_free_for(&wanted) {
            // SAFETY: the caller vouches for the input.
            unsafe { store.for_call(&wanted, wants.threads) }?;
        } else {
            converted += inputs[index].layout().len() * inputs[index].data_type().size();
        }
    }
    Ok(converted)
}

/// Lends `run` the inputs, followed by the bytes of each packing, and `scratch_size` bytes of scratch. Each
/// input that the program reads has an address. A layout that no store holds is made in further scratch.
///
/// # Safety
///
/// The inputs are those that the program was built for.
#[inline(never)]
pub(in crate::plan) unsafe fn with_packed(
    wants: &Wants<'_>,
    inputs: &[TensorRef<'_>],
    scratch_size: usize,
    run: impl FnOnce(&[TensorRef<'_>], *mut u8) -> Result<()>,
) -> Result<()> {
    let (&Wants { packings, threads, .. }, mut end) = (wants, scratch_size);
    let mut reserve = |size: usize| {
        let start = end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        end = start.saturating_add(size);
        start
    };
    // Each entry has an input's index, its stored weights and, if their layout is not the wanted one, the
    // offset in scratch of their plain copy.
    let mut stored = Few::<_, 2>::new();
    for (index, store, wanted) in wants.of(inputs) {
        // SAFETY: the caller vouches for the input.
        let weights = unsafe { store.for_call(&wanted, threads) }?;
        let other = weights.arrangement.as_ref().filter(|_| weights.arrangement != wanted);
        let unpacked = other.map(|relayout| reserve(relayout.plain_size()));
        stored.push((index, weights, unpacked));
    }
    let ready = |packing: &Packing| {
        let (_, weights, unpacked) = stored.iter().find(|(index, ..)| *index == packing.input)?;
        (weights.arrangement.is_some() && unpacked.is_none()).then(|| weights.buffer.as_ptr())
    };
    let sources = Few::<_, 2>::from_iter(
        packings.iter().map(|it| ready(it).ok_or_else(|| reserve(it.relayout.packed_size()))),
    );
    // SAFETY: each copy has room of its own in the scratch, and `stored` keeps the weights until `run` returns.
    // `Whole::packed_as` checked that a relayout covers exactly its input, which is plain unless `ready`.
    with_scratch(end, threads, |scratch| unsafe {
        let mut all = Few::<_, 6>::from_slice(inputs);
        for (index, input) in inputs.iter().enumerate() {
            if input.deferred().is_some() && WeightStore::of(input).is_none() {
                // Quantised weights make a plain copy of their own.
                all[index] = TensorRef::from_raw_parts(
                    input.try_as_ptr()?,
                    *input.layout(),
                    input.data_type(),
                )?;
            }
        }
        for (index, weights, unpacked) in &stored {
            let plain = match (&weights.arrangement, unpacked) {
                (None, _) => weights.buffer.as_ptr(),
                (Some(relayout), &Some(offset)) => {
                    relayout.unpack(weights.buffer.as_ptr(), scratch.add(offset), threads);
                    scratch.add(offset)
                }
                (Some(_), None) => continue,
            };
            let input = &inputs[*index];
            all[*index] = TensorRef::from_raw_parts(plain, *input.layout(), input.data_type())?;
        }
        for (Packing { input, relayout, .. }, source) in packings.iter().zip(&sources) {
            let start = source.unwrap_or_else(|offset| {
                relayout.pack(all[*input].address(), scratch.add(offset), threads);
                scratch.add(offset)
            });
            let bytes = Layout::new(&[relayout.packed_size()], Format::Plain)?;
            all.push(TensorRef::from_raw_parts(start, bytes, DataType::U8)?);
        }
        run(&all, scratch)
    })
}
