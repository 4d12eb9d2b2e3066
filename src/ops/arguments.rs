//! Turns the arguments of a method into the lists that [`Operator::run`](super::Operator::run) takes,
//! with no allocation and few copies.

use std::cell::Cell;
use std::ops::Deref;
use std::slice;
use std::thread::LocalKey;

use super::bounds;
use crate::{Error, Input, Output, Result, TensorRef};

/// The longest list whose memory a thread keeps between calls.
const KEPT_TENSORS: usize = 4096;

/// A list of one input.
#[allow(clippy::large_enum_variant, reason = "its purpose is to spare copies of the large view")]
pub(super) enum OneView<'a> {
    Borrowed(&'a TensorRef<'a>),
    Made(TensorRef<'a>),
}

#[inline(always)]
pub(super) fn one(input: &impl Input) -> Result<OneView<'_>> {
    match input.as_view() {
        Some(view) => Ok(OneView::Borrowed(view)),
        None => input.tensor().map(OneView::Made),
    }
}

impl<'a> Deref for OneView<'a> {
    type Target = [TensorRef<'a>];

    #[inline(always)]
    fn deref(&self) -> &[TensorRef<'a>] {
        slice::from_ref(match self {
            Self::Borrowed(view) => view,
            Self::Made(view) => view,
        })
    }
}

/// Lends the views of any number of inputs.
#[inline]
pub(super) fn with_views<T: Input, R>(
    inputs: &[T],
    work: impl FnOnce(&[TensorRef<'_>]) -> Result<R>,
) -> Result<R> {
    thread_local! {
        static SPARE: Cell<Vec<TensorRef<'static>>> = const { Cell::new(Vec::new()) };
    }
    match T::as_views(inputs) {
        Some(views) => work(views),
        None => with_list(&SPARE, inputs.iter().map(T::tensor), |views| work(views)),
    }
}

/// Lends any number of outputs as a slice.
pub(super) fn with_outputs<'a>(
    outputs: impl IntoIterator<Item = impl Into<Output<'a>>>,
    work: impl FnOnce(&mut [Output<'a>]) -> Result<()>,
) -> Result<()> {
    thread_local! {
        static SPARE: Cell<Vec<Output<'static>>> = const { Cell::new(Vec::new()) };
    }
    with_list(&SPARE, outputs.into_iter().map(|output| Ok(output.into())), work)
}

/// Collects the items in the memory of the thread's spare list, whose type differs only in its lifetime.
#[inline]
fn with_list<T, Spare, R>(
    spare: &'static LocalKey<Cell<Vec<Spare>>>,
    items: impl Iterator<Item = Result<T>>,
    work: impl FnOnce(&mut [T]) -> Result<R>,
) -> Result<R> {
    let mut list = emptied(spare.try_with(Cell::take).unwrap_or_default());
    for item in items {
        if list.len() == list.capacity() {
            grow(&mut list)?;
        }
        list.push(item?);
    }
    let result = work(&mut list);
    if list.capacity() <= KEPT_TENSORS {
        let _ = spare.try_with(|spare| spare.set(emptied(list)));
    }
    result
}

/// Collecting in place keeps the allocation, and sheds the lifetime with the elements.
#[inline]
fn emptied<From, To>(list: Vec<From>) -> Vec<To> {
    list.into_iter().map_while(|_| None).collect()
}

/// The items come from an iterator that may never end, so the list grows only within the bound on a call.
#[cold]
fn grow<T>(list: &mut Vec<T>) -> Result<()> {
    bounds::check_pieces(list.len() + 1)?;
    list.try_reserve(1).map_err(|_| Error::OutOfMemory { bytes: 2 * size_of_val(&list[..]) })
}
