//! The transposed convolution, whose forward pass is the data gradient of a convolution, and the reverse.

use std::iter::zip;

use super::{ConvolutionTensors, image_layout, split_images};
use crate::ops::layers::eltwise::eltwise;
use crate::ops::layers::fusion::{Extras, Factors, Fusion, FusionKey, gradients};
use crate::ops::layers::methods::impl_weighted_layer;
use crate::ops::layers::reduce::reduce;
use crate::ops::layers::{LayerKey, checked_gradient};
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::plan::{Shaped, Whole};
use crate::primitive::{PerAxis, Reduction, Window, WindowAxis};
use crate::tensor::{Held, Spec};
use crate::{Activation, Context, DataType, Error, Output, Result, TensorRef};

/// Spreads each pixel of x, of dims `[N, C, …]`, over a window of y. As in PyTorch, the weights have the dims
/// `[C, out / groups, …]`, and N may be left out.
///
/// An axis of y has `(len − 1)·stride + dilation·(kernel − 1) + 1` positions, less the padding at both ends, plus the
/// output padding. Types, layouts and settings are otherwise those of a [`Convolution`](crate::Convolution), but it has no
/// `quantized` and no `winograd`.
///
/// ```
/// use onednn::{TensorRef, TransposedConvolution};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
/// let w = TensorRef::new(&[1.0_f32, 10.0], &[1, 1, 2])?;
/// let y = TransposedConvolution::new().stride(&[2]).apply(&x, &w)?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 10.0, 2.0, 20.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TransposedConvolution<'a> {
    spreading: Spreading,
    fusion: Fusion<'a>,
    context: Option<&'a Context>,
}

/// The settings that decide which elements of y a pixel of x reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Spreading {
    window: Window,
    output_padding: PerAxis,
    groups: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct TransposedKey {
    spreading: Spreading,
    fusion: FusionKey,
}

impl Default for TransposedConvolution<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> TransposedConvolution<'a> {
    /// A dense layer with no padding and no bias, on the global context.
    pub fn new() -> Self {
        let spreading =
            Spreading { window: Window::default(), output_padding: PerAxis::default(), groups: 1 };
        Self { spreading, fusion: Fusion::NONE, context: None }
    }

    /// Sets the distance between the windows of two neighbouring pixels. The default is 1.
    pub fn stride(mut self, stride: &[usize]) -> Self {
        self.spreading.window = self.spreading.window.stride(stride);
        self
    }

    /// Sets the positions that are dropped at both ends of y.
    pub fn padding(mut self, padding: &[usize]) -> Self {
        self.spreading.window = self.spreading.window.padding(padding);
        self
    }

    /// Sets the positions that are dropped at the end of y, where they differ from those at its start.
    pub fn end_padding(mut self, end_padding: &[usize]) -> Self {
        self.spreading.window = self.spreading.window.end_padding(end_padding);
        self
    }

    /// Lengthens y at its end. Each number must be below the stride, or below the dilation.
    pub fn output_padding(mut self, output_padding: &[usize]) -> Self {
        self.spreading.output_padding = PerAxis::new(output_padding);
        self
    }

    /// Sets the distance between the taps of a window. The default, 1, is dense.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.spreading.window = self.spreading.window.dilation(dilation);
        self
    }

    /// Cuts the channels of x and of y into groups that do not mix.
    pub fn groups(mut self, groups: usize) -> Self {
        self.spreading.groups = groups;
        self
    }
}

impl_weighted_layer!(
    /// Returns y as a new tensor, in the type and format of x.
    TransposedConvolution
);

impl Definition for TransposedConvolution<'_> {
    #[inline]
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        let key = TransposedKey { spreading: self.spreading, fusion: self.fusion.key(inputs) };
        OperatorKey::Layer(LayerKey::TransposedConvolution(key))
    }

    #[inline]
    fn held(&self, pass: Pass) -> impl AsRef<[&Held<'_>]> {
        self.fusion.held(pass)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (x, w) = (&inputs[0], inputs[1].dims());
        let TransposedGeometry { dims, .. } = self.spreading.over("x", x.dims(), w)?;
        Ok(Spec { layout: image_layout(x, w, &dims)?, data_type: x.data_type() })
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        let (x, w) = (inputs[0].dims(), inputs[1].dims());
        let TransposedGeometry { channels, .. } = self.spreading.over("x", x, w)?;
        gradients(signature.pass, inputs, &[channels])
    }
}

impl_operator!(TransposedConvolution);

/// The settings, checked against the dims of x and of the weights.
struct TransposedGeometry {
    /// The dims of y.
    dims: Vec<usize>,
    channels: usize,
    /// The convolution from y to x. Its input leaves out any end of y that lies a stride or more past the last window.
    axes: Vec<WindowAxis>,
}

impl Spreading {
    fn over(self, name: &str, x: &[usize], w: &[usize]) -> Result<TransposedGeometry> {
        let (batch, image) = split_images(name, x, w, "[in, out / groups, …]")?;
        if self.groups == 0 || !w[0].is_multiple_of(self.groups) {
            let expected = format_args!("a divisor of the {} input channels", w[0]);
            return Err(Error::invalid("group count", expected, self.groups));
        }
        if image[0] != w[0] {
            let name = format_args!("{name} (its channels, for weights of dims {w:?})");
            return Err(Error::shape(name, &[batch, &w[..1], &image[1..]].concat(), x));
        }
        let (channels, lens) = (w[1].saturating_mul(self.groups), &image[1..]);
        let extras =
            self.output_padding.or(PerAxis::new(&[0])).spread("output padding", lens.len())?;
        let (mut dims, mut axes) = ([batch, &[channels]].concat(), Vec::new());
        for (axis, extra) in zip(self.window.unchecked_axes(lens, &w[2..])?, extras) {
            let (len, reversed) = reverse(axis, extra)?;
            dims.push(len);
            axes.push(reversed.checked(axes.len(), false)?);
        }
        Ok(TransposedGeometry { dims, channels, axes })
    }
}

/// Takes the settings of an axis whose input is that of x. Returns the length of y, and the window that leads from y to x.
fn reverse(axis: WindowAxis, output_padding: usize) -> Result<(usize, WindowAxis)> {
    let WindowAxis { input, stride, dilation, before, after, .. } = axis;
    if output_padding >= stride.max(dilation) {
        let expected = format_args!("less than the stride {stride}, or the dilation {dilation}");
        return Err(Error::invalid("output padding", expected, output_padding));
    }
    let Some(steps) = input.checked_sub(1) else {
        return Err(Error::invalid("spatial dims", "1 or more on each axis", 0));
    };
    let reach = steps.saturating_mul(stride).saturating_add(axis.span());
    let end = reach.saturating_add(output_padding).saturating_sub(after);
    if end <= before {
        let expected =
            format_args!("less than the {} positions of y", reach.saturating_add(output_padding));
        return Err(Error::invalid("padding at both ends", expected, before + after));
    }
    let start = before.min(reach);
    let kept_end = if before < reach && end.saturating_sub(reach) < stride { end } else { reach };
    let reversed = WindowAxis {
        input: kept_end - start,
        before: start,
        after: reach.saturating_sub(end),
        ..axis
    };
    Ok((end - before, reversed))
}

pub(in crate::ops::layers) fn lower(
    TransposedKey { spreading, fusion }: TransposedKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let factors = Factors::of(pass, tensors);
    let (x, w) = (factors.x, factors.w.shaped());
    let TransposedGeometry { dims, channels, axes } = spreading.over(&x.name, x.dims(), &w.dims)?;
    let y = factors.y.checked(&dims)?.with_rank(w.rank());
    let extras = fusion.extras(pass, &factors, &dims, &[channels])?;
    let db = checked_gradient(factors.d_bias, &[channels])?;

    // The convolution's x is our y, and its y our x.
    let convolution = ConvolutionTensors {
        pass: match pass {
            Pass::Forward => Pass::BackwardData,
            Pass::BackwardData => Pass::Forward,
            other => other,
        },
        extras: Extras { is_packed: extras.is_packed, ..Extras::default() },
        groups: spreading.groups,
        x: reached(&y, &axes),
        y: x.shaped().with_rank(w.rank()),
        axes,
        w,
    };
    if pass.is_backward() {
        whole.scoped(|whole| convolution.lower(whole))?;
        return reduce(whole, Reduction::Sum, &y.moved(1, y.rank() - 1), &db.with_rank(y.rank()));
    }
    if !y.is_wanted() {
        return Ok(());
    }
    extras.around(whole, &y, |whole, y, extras| forward(whole, convolution, &y, &extras))
}

/// The part of y that the convolution takes as its input.
fn reached(y: &Shaped, axes: &[WindowAxis]) -> Shaped {
    zip(2.., axes).fold(y.clone(), |part, (index, axis)| part.narrow(index, 0, axis.input))
}

/// A data gradient takes no bias or residual, so those are added afterwards. Only `Backend::OneDnn` has an activation left.
fn forward(
    whole: &mut Whole<'_, '_>,
    convolution: ConvolutionTensors,
    y: &Shaped,
    extras: &Extras,
) -> Result<()> {
    // A result is rounded only once.
    let is_direct =
        extras.is_empty() || (y.data_type() == DataType::F32 && extras.activation.is_none());
    let sums = if is_direct { y.clone() } else { whole.scratch_like(y, &y.dims)? };
    if convolution.x.dims != y.dims {
        whole.fill(&sums, 0.0)?;
    }
    whole.scoped(|whole| {
        ConvolutionTensors { x: reached(&sums, &convolution.axes), ..convolution }.lower(whole)
    })?;
    let bias = extras.bias.iter().map(|bias| bias.with_rank(y.rank()).moved(y.rank() - 1, 1));
    for addend in bias.chain(extras.residual.iter().map(|it| it.with_rank(y.rank()))) {
        whole.copy(&sums.accumulating(true), &addend)?;
    }
    let mut functions = extras.activation.into_iter().flat_map(Activation::post_ops);
    let result = functions.try_fold(sums, |x, function| eltwise(whole, function, &x))?;
    if is_direct { Ok(()) } else { whole.copy(y, &result) }
}
