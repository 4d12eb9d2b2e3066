//! Tensors in random layouts beside a protected page, and their scales.

use onednn::DataType::{self, Bf16, F16, F32, I8, U8};
use onednn::{Format, Layout, Output, Reorder, Scale, TensorMut, TensorRef};
use onednn_catalog::Random;
use onednn_test_support::guarded::{Edge, Guarded};

use crate::reference::{len, random_byte, random_bytes, range};

pub struct Fenced {
    layout: Layout,
    pub data_type: DataType,
    buffer: Guarded,
}

impl Fenced {
    /// Half of the tensors have the `usual` format, which the kernels take where it lies.
    pub fn new(
        random: &mut Random,
        dims: &[usize],
        data_type: DataType,
        usual: Format,
        values: &[f64],
    ) -> Self {
        let layout = match random.below(8) {
            0 => Layout::new(dims, Format::Plain).ok(),
            1 => Layout::new(dims, random.pick(&[Format::Blocked8, Format::Blocked16])).ok(),
            2 | 3 => Some(scattered(random, dims)),
            _ => Layout::new(dims, usual).ok(),
        };
        let layout = layout.unwrap_or_else(|| Layout::new(dims, Format::Plain).unwrap());
        let buffer =
            Guarded::new(layout.span() * data_type.size(), random.pick(&[Edge::Start, Edge::End]));
        let mut fenced = Self { layout, data_type, buffer };
        fenced.buffer.as_mut_slice().fill(0x5b_u8);
        fenced.set(values);
        fenced
    }

    fn set(&mut self, values: &[f64]) {
        let values = TensorRef::new(values, self.layout.dims()).unwrap();
        Reorder::new().forward(values, self.view_mut()).unwrap();
    }

    pub fn view(&self) -> TensorRef<'_> {
        let start = self.buffer.as_slice::<u8>().as_ptr();
        // SAFETY: the buffer spans the layout, and is aligned since it touches a page.
        unsafe { TensorRef::from_raw_parts(start, self.layout, self.data_type) }.unwrap()
    }

    fn view_mut(&mut self) -> TensorMut<'_> {
        let start = self.buffer.as_mut_slice::<u8>().as_mut_ptr();
        // SAFETY: the buffer spans the layout, is aligned, and is borrowed exclusively.
        unsafe { TensorMut::from_raw_parts(start, self.layout, self.data_type) }.unwrap()
    }

    pub fn values(&self) -> Vec<f64> {
        values_of(self.view())
    }
}

pub fn values_of(tensor: TensorRef<'_>) -> Vec<f64> {
    let mut values = vec![0.0; len(tensor.dims())];
    Reorder::new().forward(tensor, TensorMut::new(&mut values, tensor.dims()).unwrap()).unwrap();
    values
}

/// The axes in any order, some with gaps.
fn scattered(random: &mut Random, dims: &[usize]) -> Layout {
    let (mut order, mut strides, mut stride) =
        (Vec::from_iter(0..dims.len()), vec![0; dims.len()], 1);
    random.shuffle(&mut order);
    for axis in order {
        strides[axis] = stride + random.pick(&[0, 0, 1]);
        stride = strides[axis] * dims[axis].max(1);
    }
    Layout::strided(dims, &strides).unwrap()
}

/// The scale of a whole tensor of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub data_type: DataType,
    pub scale: f32,
    pub zero_point: i32,
}

impl Steps {
    /// The scale lies within a factor of 2 of `near`.
    pub fn random(random: &mut Random, near: f64) -> Self {
        let data_type = random.pick(&[U8, U8, I8]);
        let zero_point = if random.one_in(2) { 0 } else { random_byte(random, data_type) };
        Self { data_type, scale: (near * random.between(0.5, 2.0)) as f32, zero_point }
    }

    pub fn scale(self) -> Scale<'static> {
        match self.data_type {
            U8 => Scale::new(self.scale, self.zero_point as u8),
            _ => Scale::new(self.scale, self.zero_point as i8),
        }
    }

    /// Returns a tensor of random bytes, and those less the zero point.
    pub fn tensor(self, random: &mut Random, dims: &[usize], usual: Format) -> (Fenced, Vec<i32>) {
        let bytes = random_bytes(random, self.data_type, len(dims));
        let values = Vec::from_iter(bytes.iter().copied().map(f64::from));
        let centred = bytes.iter().map(|byte| byte - self.zero_point).collect();
        (Fenced::new(random, dims, self.data_type, usual, &values), centred)
    }
}

/// The scales of a tensor that may have one for each channel.
#[derive(Debug)]
pub struct ChannelSteps {
    pub data_type: DataType,
    scales: Vec<f32>,
    unsigned: Vec<u8>,
    signed: Vec<i8>,
    is_per_channel: bool,
}

impl ChannelSteps {
    /// Those that are `usual` are i8, with no zero point.
    pub fn random(random: &mut Random, channels: usize, is_usual: bool) -> Self {
        let (data_type, is_per_channel) =
            (if is_usual { I8 } else { random.pick(&[U8, I8]) }, !random.one_in(4));
        let (count, is_centred) =
            (if is_per_channel { channels } else { 1 }, is_usual || random.one_in(4));
        let unsigned = Vec::from_iter(
            (0..count).map(|_| if is_centred { 0 } else { random.below(256) as u8 }),
        );
        let signed = unsigned.iter().map(|&byte| byte as i8).collect();
        let scales = (0..count).map(|_| random.between(0.002, 0.02) as f32).collect();
        Self { data_type, scales, unsigned, signed, is_per_channel }
    }

    pub fn of(&self, channel: usize) -> Steps {
        let at = if self.is_per_channel { channel } else { 0 };
        let zero_point =
            if self.data_type == U8 { self.unsigned[at].into() } else { self.signed[at].into() };
        Steps { data_type: self.data_type, scale: self.scales[at], zero_point }
    }

    pub fn scale(&self) -> Scale<'_> {
        match self.data_type {
            _ if !self.is_per_channel => self.of(0).scale(),
            U8 => Scale::per_channel(&self.scales, &self.unsigned),
            _ => Scale::per_channel(&self.scales, &self.signed),
        }
    }
}

/// A real number that an operator should give, and the size of the terms that it is the sum of.
#[derive(Clone, Copy)]
pub struct Expected {
    pub value: f64,
    pub magnitude: f64,
}

/// An output of bytes, or of floats that may accumulate.
pub struct Destination {
    pub steps: Option<Steps>,
    tensor: Fenced,
    accumulates: bool,
}

impl Destination {
    /// The output starts with this value.
    const OLD: f64 = 3.0;

    /// Bytes get a scale at which some of the expected values saturate.
    pub fn random(
        random: &mut Random,
        dims: &[usize],
        usual: Format,
        expected: &[Expected],
    ) -> Self {
        let finite = expected.iter().map(|it| it.value.abs()).filter(|value| value.is_finite());
        let largest = finite.fold(0.0, f64::max);
        let roughest = expected.iter().map(|it| it.magnitude).fold(1e-3, f64::max);
        let steps = (!random.one_in(4))
            .then(|| Steps::random(random, (largest / 200.0).max(roughest * 1e-5)));
        let floats = if largest < 6e4 { &[F32, F32, Bf16, F16][..] } else { &[F32] };
        let data_type = steps.map_or(random.pick(floats), |steps| steps.data_type);
        Self::new(random, dims, usual, data_type, steps)
    }

    pub fn new(
        random: &mut Random,
        dims: &[usize],
        usual: Format,
        data_type: DataType,
        steps: Option<Steps>,
    ) -> Self {
        let tensor = Fenced::new(random, dims, data_type, usual, &vec![Self::OLD; len(dims)]);
        Self { steps, tensor, accumulates: data_type.size() > 1 && random.one_in(4) }
    }

    /// Returns what an operator writes, checks that it leaves the gaps alone, and puts the old values back.
    pub fn written_by(
        &mut self,
        operator: impl FnOnce(Output<'_>) -> onednn::Result<()>,
    ) -> Vec<f64> {
        let before = self.tensor.buffer.as_slice::<u8>().to_vec();
        let view = self.tensor.view_mut();
        operator(if self.accumulates { Output::accumulate(view) } else { view.into() }).unwrap();
        let found = self.tensor.values();
        self.tensor.set(&vec![Self::OLD; found.len()]);
        assert!(self.tensor.buffer.as_slice::<u8>() == before, "a gap was written");
        found
    }

    /// Bytes must be the nearest ones, unless f32's rounding can decide a tie.
    pub fn check(&self, found: &[f64], expected: &[Expected]) {
        assert_eq!(found.len(), expected.len());
        for (index, (&found, &Expected { mut value, magnitude })) in
            found.iter().zip(expected).enumerate()
        {
            let mut slack = 1e-6 * magnitude;
            if let Some(Steps { data_type, scale, zero_point }) = self.steps {
                let ([low, high], scale) = (range(data_type), f64::from(scale));
                (value, slack) = (
                    (value / scale + f64::from(zero_point)).clamp(low, high),
                    0.5001 + slack / scale,
                );
            } else {
                value += if self.accumulates { Self::OLD } else { 0.0 };
                slack +=
                    1e-7 + value.abs() * if self.tensor.data_type == F32 { 2e-7 } else { 4e-3 };
            }
            let is_right = found == value || (value.is_finite() && (found - value).abs() <= slack);
            assert!(
                is_right,
                "{found} for {value} at {index} of {:?}, {:?}",
                self.tensor.view(),
                self.steps
            );
        }
    }
}
