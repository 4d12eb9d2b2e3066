//! Convolution in one to three dimensions.

mod columns;
mod depthwise;
mod parts;
mod steps;
pub(super) mod transposed;
mod winograd;

use super::fusion::{Extras, Factors, Fusion, FusionKey, gradients};
use super::int8::{ProductKind, QuantizedProduct, Scale};
use super::reduce::reduce;
use super::{LayerKey, checked_gradient};
use crate::ops::layers::methods::impl_weighted_layer;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::plan::{Shaped, Whole};
use crate::primitive::{Reduction, Window, WindowAxis};
use crate::tensor::{Held, Spec};
use crate::{Context, Error, Format, Layout, Output, Result, TensorRef};

/// The convolution of x, of dims `[N, C, …]` with one to three spatial axes, by weights of dims
/// `[out, C / groups, …]`. As in PyTorch, the kernel is not flipped, and N may be left out.
///
/// Each tensor may be f32, bf16 or f16, in a layout of its own. Channels-last tensors and
/// [`PackedWeights`](crate::PackedWeights) need no copy. Each setting has a number for each spatial axis, or one for all.
///
/// ```
/// use onednn::{Convolution, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[1, 1, 4])?;
/// let w = TensorRef::new(&[1.0_f32, 1.0, 1.0], &[1, 1, 3])?;
/// let y = Convolution::new().stride(&[2]).padding(&[1]).apply(&x, &w)?;
/// assert_eq!(y.to_vec::<f32>()?, [3.0, 9.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution<'a> {
    window: Window,
    groups: usize,
    allows_winograd: bool,
    fusion: Fusion<'a>,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct ConvolutionKey {
    window: Window,
    groups: usize,
    allows_winograd: bool,
    fusion: FusionKey,
}

impl Default for Convolution<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Convolution<'a> {
    /// A dense convolution with no padding and no bias, on the global context.
    pub fn new() -> Self {
        Self {
            window: Window::default(),
            groups: 1,
            allows_winograd: false,
            fusion: Fusion::NONE,
            context: None,
        }
    }

    /// Sets the distance between two windows. The default is 1.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { window: self.window.stride(stride), ..self }
    }

    /// Sets the zeros that are added on both sides of x.
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { window: self.window.padding(padding), ..self }
    }

    /// Sets the zeros that are added after x, where they differ from those before it.
    pub fn end_padding(self, end_padding: &[usize]) -> Self {
        Self { window: self.window.end_padding(end_padding), ..self }
    }

    /// Sets the distance between the taps of a window. The default, 1, is dense.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { window: self.window.dilation(dilation), ..self }
    }

    /// Cuts the channels of x and of y into groups that do not mix. With one group for each channel of x, the
    /// convolution is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Allows Winograd's method where it is faster. It takes 4 products for every 9 of a 3x3 kernel, and serves the
    /// forward pass with a stride of 1, on channels-last f32 and [`PackedWeights`](crate::PackedWeights).
    ///
    /// It adds neighbouring pixels before it multiplies, and neighbouring weights. So an element of y is accurate
    /// relative to the largest of those in its window, and an infinity there may give NaN.
    pub fn winograd(self) -> Self {
        Self { allows_winograd: true, ..self }
    }

    /// Takes x and the weights as u8 or i8 with these scales. The weights may have one for each channel of y. The padding
    /// stands for 0, and so holds the zero point of x.
    pub fn quantized(self, x: Scale<'a>, w: Scale<'a>) -> QuantizedProduct<'a> {
        let kind = ProductKind::Convolution { window: self.window, groups: self.groups };
        QuantizedProduct::new(kind, self.fusion, [x, w], self.context)
    }
}

impl_weighted_layer!(
    /// Returns y as a new tensor, in the type and format of x. As in PyTorch, an x of one channel
    /// counts as channels-last if that axis has the stride 1.
    Convolution
);

impl Definition for Convolution<'_> {
    #[inline]
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        let key = ConvolutionKey {
            window: self.window,
            groups: self.groups,
            allows_winograd: self.allows_winograd,
            fusion: self.fusion.key(inputs),
        };
        OperatorKey::Layer(LayerKey::Convolution(key))
    }

    #[inline]
    fn held(&self, pass: Pass) -> impl AsRef<[&Held<'_>]> {
        self.fusion.held(pass)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let layout = result_layout(self.window, self.groups, &inputs[0], &inputs[1])?;
        Ok(Spec { layout, data_type: inputs[0].data_type() })
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        let (x, w) = (inputs[0].dims(), inputs[1].dims());
        geometry(self.window, self.groups, "x", x, w)?;
        gradients(signature.pass, inputs, &w[..1])
    }
}

impl_operator!(Convolution);

/// The layout of a new y.
pub(super) fn result_layout(
    window: Window,
    groups: usize,
    x: &TensorRef<'_>,
    w: &TensorRef<'_>,
) -> Result<Layout> {
    let (_, dims) = geometry(window, groups, "x", x.dims(), w.dims())?;
    image_layout(x, w.dims(), &dims)
}

/// A layout for these dims in the format of x, given the dims of the weights.
fn image_layout(x: &TensorRef<'_>, w: &[usize], dims: &[usize]) -> Result<Layout> {
    let is =
        |format| Layout::new(x.dims(), format).is_ok_and(|it| it.strides() == x.layout().strides());
    let is_batch = x.dims().len() == w.len();
    match is_batch && is(Format::ChannelsLast) && !is(Format::Plain) {
        true => Layout::new(dims, Format::ChannelsLast),
        false => x.layout().compact(dims),
    }
}

/// Checks the ranks of x and of the weights, whose dims have this `form`. Returns the batch's dim, if x has one, and an image's dims.
fn split_images<'x>(
    name: &str,
    x: &'x [usize],
    w: &[usize],
    form: &str,
) -> Result<(&'x [usize], &'x [usize])> {
    if !(3..=5).contains(&w.len()) {
        let expected = format_args!("the dims {form}, with one to three spatial axes");
        return Err(Error::invalid("weights", expected, format_args!("{w:?}")));
    }
    if !(w.len() - 1..=w.len()).contains(&x.len()) {
        let expected = format_args!(
            "the dims [N, C, …] or [C, …], with the spatial axes of the weights {w:?}"
        );
        return Err(Error::invalid(name, expected, format_args!("{x:?}")));
    }
    Ok(x.split_at(x.len() + 1 - w.len()))
}

/// Checks that x, or its gradient, fits the weights, and gives the window and the dims of y.
pub(super) fn geometry(
    window: Window,
    groups: usize,
    name: &str,
    x: &[usize],
    w: &[usize],
) -> Result<(Vec<WindowAxis>, Vec<usize>)> {
    let (batch, image) = split_images(name, x, w, "[out, in / groups, …]")?;
    if groups == 0 || !w[0].is_multiple_of(groups) || !image[0].is_multiple_of(groups) {
        let expected =
            format_args!("a divisor of the {} input and {} output channels", image[0], w[0]);
        return Err(Error::invalid("group count", expected, groups));
    }
    if image[0] / groups != w[1] {
        let name = format_args!(
            "{name} (its channels, for weights of dims {w:?} and a group count of {groups})"
        );
        return Err(Error::shape(
            name,
            &[batch, &[w[1].saturating_mul(groups)], &image[1..]].concat(),
            x,
        ));
    }
    let axes = window.axes(&image[1..], &w[2..], false)?;
    let dims =
        batch.iter().copied().chain([w[0]]).chain(axes.iter().map(WindowAxis::output)).collect();
    Ok((axes, dims))
}

/// The checked tensors of a pass, each of which may be a gradient. x and y have a batch axis.
#[derive(Clone)]
struct ConvolutionTensors {
    pass: Pass,
    extras: Extras,
    axes: Vec<WindowAxis>,
    groups: usize,
    x: Shaped,
    w: Shaped,
    y: Shaped,
}

pub(super) fn lower(
    key: ConvolutionKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let factors = Factors::of(pass, tensors);
    let (x, w) = (factors.x, factors.w.shaped());
    let (axes, dims) = geometry(key.window, key.groups, &x.name, x.dims(), &w.dims)?;
    let y = factors.y.checked(&dims)?.with_rank(w.rank());
    let mut extras = key.fusion.extras(pass, &factors, &dims, &w.dims[..1])?;
    extras.residual = extras.residual.map(|residual| residual.with_rank(w.rank()));
    let db = checked_gradient(factors.d_bias, &w.dims[..1])?;

    let is_batch = x.dims().len() == w.rank();
    let x = x.shaped().with_rank(w.rank());
    let tensors = ConvolutionTensors { pass, extras, axes, groups: key.groups, x, w, y: y.clone() };
    if key.allows_winograd && is_batch && tensors.suits_winograd(whole.backend()) {
        tensors.by_winograd(whole);
        return Ok(());
    }
    tensors.extras.clone().around(whole, &y, |whole, y, extras| {
        ConvolutionTensors { extras, y, ..tensors }.lower(whole)
    })?;
    reduce(whole, Reduction::Sum, &y.moved(1, y.rank() - 1), &db.with_rank(y.rank()))
}
