//! Resizing by the nearest neighbour, or by linear interpolation.

use std::iter::zip;

use super::{Resampler, x_and_y};
use crate::kernel::layers::resample::AxisMap;
use crate::ops::layers::LayerKey;
use crate::ops::layers::methods::impl_linear_map;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, impl_operator};
use crate::plan::{Descs, Form, Job, Shaped, Whole, not_on_onednn};
use crate::primitive::Role::{DiffDst, DiffSrc, Dst, Src};
use crate::primitive::{Operation, PerAxis, ResamplingAlgorithm};
use crate::tensor::Spec;
use crate::{Context, Error, Output, Result, TensorRef};

/// Along an axis that is longer than this, f32 could miss the nearest neighbour by more than a tie.
const MAX_F32_POSITIONS: usize = 1 << 20;

/// Gives the last one to three axes of x new lengths, as PyTorch's `interpolate` does for a `size`.
///
/// Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::Resize;
///
/// let x = [0.0_f32, 4.0];
/// assert_eq!(Resize::nearest(&[4]).apply(x)?.as_slice::<f32>()?, [0.0, 0.0, 4.0, 4.0]);
/// assert_eq!(Resize::linear(&[4]).apply(x)?.as_slice::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
/// assert_eq!(Resize::linear(&[3]).align_corners().apply(x)?.as_slice::<f32>()?, [0.0, 2.0, 4.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Resize<'a> {
    key: ResizeKey,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct ResizeKey {
    interpolation: Interpolation,
    size: PerAxis,
    aligns_corners: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Interpolation {
    Nearest,
    NearestExact,
    Linear,
}

impl Resize<'_> {
    /// Takes the pixel of x in which a pixel of y starts.
    pub fn nearest(size: &[usize]) -> Self {
        Self::new(Interpolation::Nearest, size)
    }

    /// Takes the pixel of x in which the centre of a pixel of y lies.
    pub fn nearest_exact(size: &[usize]) -> Self {
        Self::new(Interpolation::NearestExact, size)
    }

    /// Interpolates between the two nearest pixels along each axis, with no antialiasing.
    pub fn linear(size: &[usize]) -> Self {
        Self::new(Interpolation::Linear, size)
    }

    fn new(interpolation: Interpolation, size: &[usize]) -> Self {
        let key = ResizeKey { interpolation, size: PerAxis::new(size), aligns_corners: false };
        Self { key, context: None }
    }

    /// Makes the centres of the corner pixels of x and y meet, in place of their edges. Only `linear` takes this.
    pub fn align_corners(mut self) -> Self {
        self.key.aligns_corners = true;
        self
    }
}

impl_linear_map!(Resize);

impl Definition for Resize<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Resize(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        inputs[0].spec().resized(&self.key.output_dims(inputs[0].dims())?)
    }
}

impl_operator!(Resize);

impl ResizeKey {
    fn output_dims(self, x: &[usize]) -> Result<Vec<usize>> {
        if self.aligns_corners && self.interpolation != Interpolation::Linear {
            return Err(Error::invalid("align_corners", "a linear resizing", "a nearest one"));
        }
        let size = self.size.as_size()?;
        match x.len().checked_sub(size.len()).map(|leading| x.split_at(leading)) {
            Some((leading, resized)) if !resized.contains(&0) => Ok([leading, &size].concat()),
            _ => {
                let expected = format_args!("{} last axes, each with an element", size.len());
                Err(Error::invalid("x", expected, format_args!("the dims {x:?}")))
            }
        }
    }

    fn map(self, lens @ [inputs, outputs]: [usize; 2]) -> AxisMap {
        match self.interpolation {
            Interpolation::Nearest => {
                AxisMap::new(lens, |output| [(nearest(2 * output, lens), 1.0)])
            }
            Interpolation::NearestExact => {
                AxisMap::new(lens, |output| [(nearest(2 * output + 1, lens), 1.0)])
            }
            Interpolation::Linear => AxisMap::new(lens, |output| {
                let (numerator, denominator) = match self.aligns_corners {
                    true => (output * (inputs - 1), (outputs - 1).max(1)),
                    false => (((2 * output + 1) * inputs).saturating_sub(outputs), 2 * outputs),
                };
                let numerator = numerator.min((inputs - 1) * denominator);
                let (left, share) = (
                    numerator / denominator,
                    (numerator % denominator) as f64 / denominator as f64,
                );
                [(left, 1.0 - share), (left + 1, share)]
            }),
        }
    }
}

/// The input that holds a position of the output, which is counted in half pixels. The arithmetic is PyTorch's, whose
/// rounding decides on which side of a border a position falls.
fn nearest(halves: usize, [inputs, outputs]: [usize; 2]) -> usize {
    match inputs.max(outputs) <= MAX_F32_POSITIONS {
        true => ((halves as f32 * 0.5 * (inputs as f32 / outputs as f32)) as usize).min(inputs - 1),
        false => halves * inputs / (2 * outputs),
    }
}

pub(in crate::ops::layers) fn lower(
    key: ResizeKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let [x, y] = x_and_y(pass, tensors);
    let (x, y) = (x.shaped(), y.checked(&key.output_dims(x.dims())?)?);
    if !whole.prefers_kernels(
        "oneDNN's resampling lacks some of the modes, and misplaces the positions of long axes",
    ) {
        return on_onednn(key, pass, whole, &x, &y);
    }
    let axes = Vec::from_iter((0..x.rank()).filter(|&axis| x.dims[axis] != y.dims[axis]));
    Resampler {
        x,
        y,
        is_backward: pass.is_backward(),
        fill: 0.0,
        axes,
        map: &|_, lens| key.map(lens),
    }
    .lower(whole)
}

fn on_onednn(
    key: ResizeKey,
    pass: Pass,
    whole: &mut Whole<'_, '_>,
    x: &Shaped,
    y: &Shaped,
) -> Result<()> {
    let leading = x.rank() - key.size.len();
    let algorithm = match key.interpolation {
        Interpolation::Linear if !key.aligns_corners => ResamplingAlgorithm::Linear,
        Interpolation::NearestExact
            if zip(&x.dims, &y.dims).skip(leading).all(|(&x, &y)| has_exact_centres([x, y])) =>
        {
            ResamplingAlgorithm::Nearest
        }
        _ => return Err(not_on_onednn("this rule for the positions of a resizing")),
    };
    let (from, to) = if pass.is_backward() { (y, x) } else { (x, y) };
    if !to.is_wanted() {
        return Ok(());
    }
    let images = |tensor: &Shaped| {
        let (batch, channels) = tensor.dims[..leading].split_at(leading.saturating_sub(1));
        [&[batch.iter().product(), channels.iter().product()], &tensor.dims[leading..]].concat()
    };
    let (from, to) = (whole.input(from, &images(from))?, whole.output(to, &images(to))?);
    let (input, output) = if pass.is_backward() { (DiffDst, DiffSrc) } else { (Src(0), Dst) };
    let operation = if pass.is_backward() {
        Operation::resampling_backward
    } else {
        Operation::resampling_forward
    };
    let describe = |descs: &Descs| operation(algorithm, &descs[input], &descs[output]);
    let job = Job::new(&describe).read(input, &from, Form::ChannelsLast, Some(0));
    whole.run(job.write(output, &to, Form::ChannelsLast, Some(0)))
}

/// Whether PyTorch's rounding leaves each centre in the pixel in which it lies, as oneDNN has it.
fn has_exact_centres(lens @ [inputs, outputs]: [usize; 2]) -> bool {
    inputs.max(outputs) > MAX_F32_POSITIONS
        || (1..2 * outputs)
            .step_by(2)
            .all(|halves| nearest(halves, lens) == halves * inputs / (2 * outputs))
}
