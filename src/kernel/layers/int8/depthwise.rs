//! The depthwise convolution of 3x3 taps, which has too little arithmetic to repay staging x or storing the sums.
//!
//! A vector of channels slides along a line of y. Each column of its window is two words: one with the upper two lines
//! of x as i16s, and one with the third. x keeps its zero point, which the sums start by taking away.
#![allow(unsafe_code)]

use std::ops::Range;

use super::bytes::{fill, read_integers, read_pairs};
use super::finish::{ColumnWriter, Finish, Finisher, Patch};
use super::pairs::{Centring, Picker, bytes_from};
use super::tables::{ChannelTable, Constant};
use crate::kernel::layers::Room;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::layers::team::share_out;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::isa::bytes::{ByteMultiplier, byte_lanes, with_byte_multiplier};
use crate::kernel::vector::{Floats, Quad, Vector, WideVector, unrolled};
use crate::primitive::WindowAxis;
use crate::{DataType, Result};

/// An item has about this many windows, so that the next vector finds their channels in the first cache.
const ITEM_WINDOWS: usize = 64;

/// The outputs are y and scratch. After those of the finish, the inputs are x and the weights,
/// each as one row. The weights lie as `[taps, channels]`.
pub(crate) struct Depthwise3x3 {
    /// The height and the width.
    pub(crate) axes: [WindowAxis; 2],
    pub(crate) channels: usize,
    pub(crate) x_type: DataType,
    pub(crate) weights_type: DataType,
    pub(crate) finish: Finish,
}

/// The factors, and a line of x's zero point that stands for those in the padding.
#[derive(Clone, Copy)]
struct SlideSources<'a> {
    x: Row<'a, false, u8>,
    weights: Row<'a, false, u8>,
    padding: Row<'a, false, u8>,
}

/// What one vector of channels needs along each line.
struct Slider<'a, M: ByteMultiplier, const IS_SIGNED: bool> {
    /// The two words of each column of taps.
    weights: [[M::Vector; 2]; 3],
    first_sum: M::Vector,
    /// A word of x in the padding.
    zeros: M::Vector,
    writer: ColumnWriter<'a, M::Vector>,
}

impl TileKernel for Depthwise3x3 {
    const NAME: &'static str = "native:int8_depthwise";

    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        self.run(outputs, inputs);
        Ok(())
    }
}

impl Depthwise3x3 {
    /// Whether the kernel takes such a convolution.
    pub(crate) fn is_possible(&self) -> bool {
        let [height, width] = self.axes;
        [height.kernel, width.kernel, width.dilation] == [3, 3, 1]
            && width.stride <= 2
            && self.channels >= byte_lanes()
            && self.finish.residual_type.is_none()
    }

    /// The bytes that each thread needs.
    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| room.row::<u8>(self.line_size()))
    }

    fn line_size(&self) -> usize {
        self.axes[1].input * self.channels
    }

    #[inline(never)]
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) {
        let (finisher, factors) = &Finisher::new(self.finish, outputs, inputs);
        let [x, weights] = factors.map(|factor| factor.sheet_of::<u8>([0, 0]).row(0));
        let (windows, len, lanes) = (outputs[0].dims()[2], self.axes[1].output(), byte_lanes());
        let (lines, band) = (windows / len, ITEM_WINDOWS.div_ceil(len));
        // A last vector that is not whole overlaps its neighbour, so those two are one item.
        let (per_band, vectors) = (self.channels / lanes, self.channels.div_ceil(lanes));
        let run_items = |room: &mut Room<'_>, items: Range<usize>| {
            let padding = room.row(self.line_size());
            fill(padding, finisher.constant(Constant::XZeroPoint) as i32 as u8);
            let sources = SlideSources { x, weights, padding: padding.read_only() };
            for (first, own) in items.map(|item| (item / per_band * band, item % per_band)) {
                for vector in own..if own + 1 == per_band { vectors } else { own + 1 } {
                    let start = (vector * lanes).min(self.channels - lanes);
                    let patch = Patch { batch: 0, rows: 0..windows, columns: start..start + lanes };
                    let slide = with_byte_multiplier!(M => match (self.axes[1].stride, self.x_type) {
                        (1, DataType::U8) => Self::slide::<M, 1, false>,
                        (1, _) => Self::slide::<M, 1, true>,
                        (_, DataType::U8) => Self::slide::<M, 2, false>,
                        _ => Self::slide::<M, 2, true> as fn(&Self, &SlideSources<'_>, &Finisher<'_>, &Patch, Range<usize>),
                    });
                    slide(self, &sources, finisher, &patch, first..lines.min(first + band));
                }
            }
        };
        // SAFETY: each item writes its own channels of its own lines of y.
        unsafe { share_out(outputs[1], lines.div_ceil(band) * per_band, &run_items) };
    }

    /// Computes one vector of channels for some lines of y, which are counted through all images.
    fn slide<M: ByteMultiplier, const STRIDE: usize, const IS_SIGNED: bool>(
        &self,
        &SlideSources { x, weights, padding }: &SlideSources<'_>,
        finisher: &Finisher<'_>,
        patch: &Patch,
        lines: Range<usize>,
    ) {
        let ([height, width], channels, channel) = (self.axes, self.channels, patch.columns.start);
        let (image_lines, len, line_size) = (height.output(), width.output(), self.line_size());
        let (mut image, mut y) = (lines.start / image_lines, lines.start % image_lines);
        let (x, padding) = (x.folded(line_size), padding.narrow(0, line_size));
        assert!(channel + M::Vector::WIDTH <= channels);
        M::enter(
            #[inline(always)]
            move || {
                let slider = Slider::<M, IS_SIGNED>::new(self, weights, finisher, patch);
                for line in lines {
                    let starts = unrolled!(|tap| {
                        let at = (y * height.stride + tap * height.dilation).wrapping_sub(height.before);
                        let line = if at < height.input { x.row(image * height.input + at) } else { padding };
                        line.as_sheet().extent().0.cast_const().wrapping_add(channel)
                    }, for 0 1 2);
                    let mut offset = (width.before * channels).wrapping_neg();
                    slider.run::<STRIDE>(
                        line * len..(line + 1) * len,
                        #[inline(always)]
                        || {
                            let [top, middle, bottom] =
                                unrolled!(|tap| starts[tap].wrapping_add(offset), for 0 1 2);
                            let column = match offset < line_size {
                                // SAFETY: the offset is that of a pixel within the lines, and the assertion keeps a
                                // vector inside that pixel.
                                true => unsafe {
                                    [
                                        read_pairs([top, middle], IS_SIGNED),
                                        read_integers(bottom, IS_SIGNED),
                                    ]
                                },
                                false => [slider.zeros; 2],
                            };
                            offset = offset.wrapping_add(channels);
                            column
                        },
                    );
                    (image, y) = if y + 1 == image_lines { (image + 1, 0) } else { (image, y + 1) };
                }
            },
        );
    }
}

impl<'a, M: ByteMultiplier, const IS_SIGNED: bool> Slider<'a, M, IS_SIGNED> {
    #[inline(always)]
    fn new(
        kernel: &Depthwise3x3,
        weights: Row<'_, false, u8>,
        finisher: &Finisher<'a>,
        patch: &Patch,
    ) -> Self {
        let zero_points = finisher.table(ChannelTable::WeightsZeroPoint, patch);
        let centring = Centring::<M::Vector>::new(
            kernel.weights_type,
            zero_points.load(Piece::whole::<M::Vector>(0)),
        );
        let picker = Picker::<M::Vector>::in_order();
        let weights = unrolled!(|column| {
            let [top, middle, bottom] = unrolled!(|line| {
                bytes_from(weights, (3 * line + column) * kernel.channels + patch.columns.start)
            }, for 0 1 2);
            let upper = picker.low(top).add_bits(picker.high(middle));
            [centring.centred(upper), centring.centred(picker.low(bottom).add_bits(centring.zeros().shift_left(16)))]
        }, for 0 1 2);
        let twice = |half: i16| M::Vector::from(f32::from_bits(u32::from(half as u16) * 0x1_0001));
        let (zero_point, mut first_sum) =
            (finisher.constant(Constant::XZeroPoint) as i16, M::Vector::from(0.0));
        let [zeros, negated] = [twice(zero_point), twice(-zero_point)];
        for &words in weights.as_flattened() {
            first_sum = M::mul_add_pairs(negated, words, first_sum);
        }
        Self { weights, first_sum, zeros, writer: finisher.column_writer(patch) }
    }

    /// Computes the windows of one line, which are these rows of y, four at a time.
    #[inline(always)]
    fn run<const STRIDE: usize>(
        &self,
        rows: Range<usize>,
        mut next_column: impl FnMut() -> [M::Vector; 2],
    ) {
        // These are the first two columns of the next window. With a stride of 2, the second is yet to be loaded.
        let mut first = next_column();
        let mut second = if STRIDE == 1 { next_column() } else { first };
        for row in rows.clone().step_by(4) {
            let sums = unrolled!(|_| {
                if STRIDE == 2 {
                    second = next_column();
                }
                let mut sum = self.first_sum;
                for (x, weights) in [(first, self.weights[0]), (second, self.weights[1])] {
                    sum = M::mul_add_pairs(x[1], weights[1], M::mul_add_pairs(x[0], weights[0], sum));
                }
                let (third, weights) = (next_column(), self.weights[2]);
                (first, second) = (if STRIDE == 1 { second } else { third }, third);
                M::mul_add_pairs(third[1], weights[1], M::mul_add_pairs(third[0], weights[0], sum))
            }, for 0 1 2 3);
            self.writer.write(row, (rows.end - row).min(4), Quad(sums));
        }
    }
}
