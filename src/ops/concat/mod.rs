//! Concat, stack and split: one copy between a joined tensor and its parts, in either direction.

mod steps;

use super::arguments::{one, with_outputs, with_views};
use super::named::{NamedTensor, NamedTensors};
use super::{Definition, Names, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::Builder;
use crate::tensor::{Spec, resolve_axis};
use crate::{Context, Error, Input, MAX_RANK, Output, Result, Tensor, TensorRef};

/// Joins tensors along an axis, or along a new one.
///
/// All have one element type, which may be any but bool. Each has a layout of its own, and may be empty.
///
/// ```
/// use onednn::{Concat, Output, TensorMut, TensorRef};
///
/// let a = TensorRef::new(&[1, 2], &[2, 1])?;
/// let b = TensorRef::new(&[3, 4, 5, 6], &[2, 2])?;
/// let joined = Concat::new(1).apply(&[a, b])?;
/// assert_eq!(joined.as_slice::<i32>()?, [1, 3, 4, 2, 5, 6]);
///
/// let mut db = [10; 4];
/// Concat::new(1).backward(&joined, [Output::skip(&[2, 1]), TensorMut::new(&mut db, &[2, 2])?.accumulate()])?;
/// assert_eq!(db, [13, 14, 15, 16]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Concat<'a> {
    pub(super) key: ConcatKey,
    pub(super) context: Option<&'a Context>,
}

impl<'a> Concat<'a> {
    /// Joins along an axis that the parts have. A negative axis counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self { key: ConcatKey { axis, joining: Joining::Concat }, context: None }
    }

    /// Joins parts of equal dims along a new axis, which is counted in the result.
    pub const fn stack(axis: isize) -> Self {
        Self { key: ConcatKey { axis, joining: Joining::Stack }, context: None }
    }

    /// Joins the parts.
    pub fn forward<'o>(&self, parts: &[impl Input], joined: impl Into<Output<'o>>) -> Result<()> {
        with_views(parts, |parts| self.run(Pass::Forward, parts, &mut [joined.into()]))
    }

    /// Returns the joined parts as a new tensor: in the format of the first, or plain for a stack.
    pub fn apply(&self, parts: &[impl Input]) -> Result<Tensor> {
        with_views(parts, |parts| apply(self, parts))
    }

    /// Splits the gradient of the joined tensor into those of the parts, each with its own request.
    pub fn backward<'o>(
        &self,
        d_joined: impl Input,
        d_parts: impl IntoIterator<Item = impl Into<Output<'o>>>,
    ) -> Result<()> {
        with_outputs(d_parts, |d_parts| self.run(Pass::Backward, &one(&d_joined)?, d_parts))
    }
}

impl Definition for Concat<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Concat(self.key)
    }

    fn result(&self, parts: &[TensorRef<'_>]) -> Result<Spec> {
        self.key.joined_spec(parts)
    }
}

impl_operator!(Concat);

/// Copies a tensor into parts along an axis: the reverse of a [`Concat`].
///
/// To get parts with no copy, use [`TensorRef::narrow`] or [`TensorMut::split`](crate::TensorMut::split).
///
/// ```
/// use onednn::{Split, TensorMut, TensorRef};
///
/// let (mut left, mut right) = ([0_u8; 2], [0_u8; 2]);
/// let parts = [TensorMut::new(&mut left, &[2, 1])?, TensorMut::new(&mut right, &[2, 1])?];
/// Split::new(-1).forward(&TensorRef::new(&[1_u8, 2, 3, 4], &[2, 2])?, parts)?;
/// assert_eq!((left, right), ([1, 3], [2, 4]));
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Split<'a> {
    key: ConcatKey,
    context: Option<&'a Context>,
}

impl<'a> Split<'a> {
    /// Splits along an axis. The dims of the parts say where.
    pub const fn new(axis: isize) -> Self {
        Self { key: ConcatKey { axis, joining: Joining::Split }, context: None }
    }

    /// Copies into the parts, each with its own request.
    pub fn forward<'o>(
        &self,
        joined: impl Input,
        parts: impl IntoIterator<Item = impl Into<Output<'o>>>,
    ) -> Result<()> {
        with_outputs(parts, |parts| self.run(Pass::Forward, &one(&joined)?, parts))
    }

    /// Joins the gradients of the parts.
    pub fn backward<'o>(
        &self,
        d_parts: &[impl Input],
        d_joined: impl Into<Output<'o>>,
    ) -> Result<()> {
        with_views(d_parts, |d_parts| self.run(Pass::Backward, d_parts, &mut [d_joined.into()]))
    }
}

impl Definition for Split<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Concat(self.key)
    }

    fn result(&self, _: &[TensorRef<'_>]) -> Result<Spec> {
        Err(Error::unsupported(
            "finding the parts of a split",
            "their dims say where to cut, so choose them yourself",
        ))
    }
}

impl_operator!(Split);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ConcatKey {
    axis: isize,
    joining: Joining,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Joining {
    Concat,
    Stack,
    Split,
}

impl ConcatKey {
    #[inline]
    pub(super) fn signatures(self) -> &'static [Signature] {
        const PARTS: Names = Names::Numbered("part");
        const JOINED: Names = Names::These(&["the joined tensor"]);
        const fn both(from: Names, to: Names) -> [Signature; 2] {
            [Signature::new(Pass::Forward, from, to), Signature::new(Pass::Backward, to, from)]
        }
        match self.joining {
            Joining::Split => const { &both(JOINED, PARTS) },
            _ => const { &both(PARTS, JOINED) },
        }
    }

    /// The layout and the type of a new joined tensor.
    pub(super) fn joined_spec(self, parts: &[TensorRef<'_>]) -> Result<Spec> {
        let (dims, _) = self.joined_dims(parts.iter().map(TensorRef::dims))?;
        match self.joining {
            Joining::Stack => Spec::plain(&dims, parts[0].data_type()),
            _ => parts[0].spec().resized(&dims),
        }
    }

    /// Checks that one or more parts fit together, and returns the joined dims and the axis.
    pub(super) fn joined_dims<'d>(
        self,
        parts: impl Iterator<Item = &'d [usize]>,
    ) -> Result<(Vec<usize>, usize)> {
        let mut parts = parts.peekable();
        let first = parts.peek().copied().unwrap_or_default();
        let is_stack = self.joining == Joining::Stack;
        let rank = first.len() + usize::from(is_stack);
        if rank > MAX_RANK {
            return Err(Error::Rank { rank, limit: MAX_RANK });
        }
        let axis = resolve_axis(self.axis, rank)?;
        let (mut expected, mut total) = (first.to_vec(), 0_usize);
        for (index, dims) in parts.enumerate() {
            if !is_stack && dims.len() == rank {
                expected[axis] = dims[axis];
            }
            if dims != expected {
                return Err(Error::shape(format_args!("part {index}"), &expected, dims));
            }
            total = total.saturating_add(if is_stack { 1 } else { dims[axis] });
        }
        expected.splice(axis..axis + usize::from(!is_stack), [total]);
        Ok((expected, axis))
    }
}

pub(super) fn lower(
    key: ConcatKey,
    pass: Pass,
    NamedTensors { inputs, outputs, .. }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let joins = pass.is_backward() == (key.joining == Joining::Split);
    let (joined, parts) = if joins { (outputs, inputs) } else { (inputs, outputs) };
    let joined = &joined[0];
    let (dims, axis) = key.joined_dims(parts.iter().map(|tensor| tensor.dims()))?;
    joined.expect_dims(&dims)?;
    let source = if joins { &parts[0] } else { joined };
    source.expect_number()?;
    for argument in parts.iter().chain([joined]) {
        let expected =
            format_args!("{}, as {}; `Reorder` converts", source.data_type(), source.name);
        argument.expect_type(|found| found == source.data_type(), expected)?;
    }
    if joined.is_skipped || dims.contains(&0) {
        return Ok(());
    }

    let mut end = 0;
    let locate = |part: NamedTensor| {
        let is_skipped = part.is_skipped;
        let (len, place) = match key.joining {
            Joining::Stack => (1, part.place.with_new_axis(axis)),
            _ => (part.dims()[axis], part.place),
        };
        end += len;
        (len > 0 && !is_skipped).then_some(steps::Part { place, start: end - len, len })
    };
    let parts: Vec<_> = parts.into_iter().filter_map(locate).collect();
    steps::lower(builder, &dims, axis, joined.place.clone(), &parts, joins)
}
