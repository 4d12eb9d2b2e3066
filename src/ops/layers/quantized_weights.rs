//! Makes the integers of quantised weights, from floats or from integers that come with their scales.

use crate::kernel::layers::integer::{ByteWeights, GROUP, NibbleWeights, QuantizedWeights};
use crate::{DataType, Error, Reorder, Result, Tensor, TensorRef};

/// How [`PackedWeights::quantized`](crate::PackedWeights::quantized) stores the weights of a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// 8 bits for each weight, and a scale for each output.
    Int8,
    /// 4 bits for each weight, and a scale for each group of 32 inputs of an output: 4.5 bits in all.
    Int4,
}

pub(super) fn matrix_dims(name: &str, matrix: &TensorRef<'_>) -> Result<[usize; 2]> {
    matrix.dims().try_into().map_err(|_| {
        Error::invalid(name, "the dims [out, in]", format_args!("{:?}", matrix.dims()))
    })
}

/// The rows of a matrix, a panel at a time, as f32 with a column for each row.
struct PanelReader<'a, const PANEL: usize> {
    matrix: TensorRef<'a>,
    buffer: Tensor,
}

impl<'a, const PANEL: usize> PanelReader<'a, PANEL> {
    fn new(matrix: TensorRef<'a>) -> Result<Self> {
        Ok(Self { matrix, buffer: Tensor::zeros(&[matrix.dims()[1], PANEL], DataType::F32)? })
    }

    /// The columns past the last row are 0.
    fn read(&mut self, panel: usize) -> Result<&mut [[f32; PANEL]]> {
        let rows = PANEL.min(self.matrix.dims()[0] - panel * PANEL);
        if rows < PANEL {
            self.buffer.as_mut_slice::<f32>()?.fill(0.0);
        }
        let part = self.matrix.narrow(0, panel * PANEL, rows)?.transpose(0, 1)?;
        Reorder::new().forward(part, self.buffer.view_mut().narrow(1, 0, rows)?)?;
        Ok(self.buffer.as_mut_slice::<f32>()?.as_chunks_mut().0)
    }

    /// Reads a panel whose elements must pass a test.
    fn read_checked(
        &mut self,
        panel: usize,
        name: &str,
        expected: &str,
        is_valid: impl Fn(f32) -> bool,
    ) -> Result<&mut [[f32; PANEL]]> {
        let columns = self.read(panel)?;
        let elements = columns.as_flattened();
        // Counting is vectorised, and searching is not.
        if elements.iter().filter(|&&element| !is_valid(element)).count() > 0 {
            let at =
                elements.iter().position(|&element| !is_valid(element)).expect("it was counted");
            let index = [panel * PANEL + at % PANEL, at / PANEL];
            return Err(Error::invalid(
                name,
                expected,
                format_args!("{} at {index:?}", elements[at]),
            ));
        }
        Ok(columns)
    }

    fn read_finite(&mut self, panel: usize, name: &str) -> Result<&mut [[f32; PANEL]]> {
        self.read_checked(panel, name, "finite numbers within the range of f32", f32::is_finite)
    }
}

pub(super) fn quantize(
    weights: TensorRef<'_>,
    quantization: Quantization,
) -> Result<QuantizedWeights> {
    const NAME: &str = "weights to quantise";
    let dims @ [outputs, _] = matrix_dims(NAME, &weights)?;
    if !weights.data_type().is_float() {
        let expected = "floats; integers go to `from_int8` or `from_int4`, with their scales";
        return Err(Error::data_type(NAME, expected, weights.data_type()));
    }
    Ok(match quantization {
        Quantization::Int8 => {
            let (mut bytes, mut reader) = (ByteWeights::new(dims)?, PanelReader::new(weights)?);
            for panel in 0..outputs.div_ceil(ByteWeights::PANEL) {
                bytes.quantize_panel(panel, reader.read_finite(panel, NAME)?)?;
            }
            QuantizedWeights::of_bytes(bytes, dims)
        }
        Quantization::Int4 => {
            let (mut nibbles, mut reader) =
                (NibbleWeights::new(dims, DataType::Bf16, false)?, PanelReader::new(weights)?);
            for panel in 0..outputs.div_ceil(NibbleWeights::PANEL) {
                nibbles.quantize_panel(panel, reader.read_finite(panel, NAME)?)?;
            }
            QuantizedWeights::of_nibbles(nibbles, dims)
        }
    })
}

/// Integers with their scales and zero points, the last two as matrices with a column for each group.
pub(super) struct Imported<'a> {
    values: TensorRef<'a>,
    scales: TensorRef<'a>,
    zero_points: TensorRef<'a>,
    dims: [usize; 2],
}

impl<'a> Imported<'a> {
    /// Without a number of groups, the scales are a vector.
    pub(super) fn new(
        values: TensorRef<'a>,
        scales: TensorRef<'a>,
        zero_points: TensorRef<'a>,
        groups: Option<usize>,
    ) -> Result<Self> {
        let dims @ [outputs, _] = matrix_dims("values", &values)?;
        if !matches!(values.data_type(), DataType::I8 | DataType::U8) {
            return Err(Error::data_type("values", "i8 or u8", values.data_type()));
        }
        if zero_points.data_type() != values.data_type() {
            return Err(Error::data_type(
                "zero points",
                format_args!("{}, as the values", values.data_type()),
                zero_points.data_type(),
            ));
        }
        if !matches!(scales.data_type(), DataType::F32 | DataType::Bf16 | DataType::F16) {
            return Err(Error::data_type("scales", "f32, bf16 or f16", scales.data_type()));
        }
        let (table, expected) =
            ([outputs, groups.unwrap_or(1)], Vec::from_iter([outputs].into_iter().chain(groups)));
        let as_table = |name: &str, tensor: TensorRef<'a>| match tensor.dims() {
            own if own == table => Ok(tensor),
            own if own == expected => tensor.broadcast(&[1, outputs])?.transpose(0, 1),
            [] | [1] | [1, 1] => tensor.broadcast(&table),
            own => Err(Error::shape(
                format_args!("{name} (for values of dims {dims:?}; one for all will do too)"),
                &expected,
                own,
            )),
        };
        Ok(Self {
            values,
            scales: as_table("scales", scales)?,
            zero_points: as_table("zero points", zero_points)?,
            dims,
        })
    }

    /// Visits each panel's integers, scales and zero points. Unsigned integers of so many bits become signed ones, and
    /// their zero points move with them.
    fn for_each_panel<const PANEL: usize>(
        &self,
        bits: u32,
        mut visit: impl FnMut(usize, [&[[f32; PANEL]]; 3]) -> Result<()>,
    ) -> Result<()> {
        let half = (1 << (bits - 1)) as f32;
        let shift = if self.values.data_type() == DataType::U8 { half } else { 0.0 };
        let (range, expected) = (
            shift - half..shift + half,
            format!("integers from {} to {}", shift - half, shift + half - 1.0),
        );
        let [mut values, mut scales, mut zero_points] = [
            PanelReader::new(self.values)?,
            PanelReader::new(self.scales)?,
            PanelReader::new(self.zero_points)?,
        ];
        for panel in 0..self.dims[0].div_ceil(PANEL) {
            let values =
                values.read_checked(panel, "values", &expected, |value| range.contains(&value))?;
            let zero_points = zero_points.read(panel)?;
            values
                .iter_mut()
                .chain(&mut *zero_points)
                .flatten()
                .for_each(|integer| *integer -= shift);
            visit(panel, [values, scales.read_finite(panel, "scales")?, zero_points])?;
        }
        Ok(())
    }

    pub(super) fn into_bytes(self) -> Result<QuantizedWeights> {
        let mut bytes = ByteWeights::new(self.dims)?;
        self.for_each_panel(8, |panel, [values, scales, zero_points]| {
            bytes.set_panel(panel, values, &scales[0], &zero_points[0])
        })?;
        Ok(QuantizedWeights::of_bytes(bytes, self.dims))
    }

    /// `group` is a multiple of the kernel's own, whose groups each get a copy of the scale.
    pub(super) fn into_nibbles(self, group: usize) -> Result<QuantizedWeights> {
        let has_zero_points = match self.zero_points.data_type() {
            DataType::U8 => self.zero_points.find(|zero_point: u8| zero_point != 8)?.is_some(),
            _ => self.zero_points.find(|zero_point: i8| zero_point != 0)?.is_some(),
        };
        let mut nibbles = NibbleWeights::new(self.dims, self.scales.data_type(), has_zero_points)?;
        self.for_each_panel(4, |panel, [values, scales, zero_points]| {
            values.chunks(GROUP).enumerate().try_for_each(|(block, values)| {
                let own = block * GROUP / group;
                nibbles.set_block([panel, block], values, &scales[own], &zero_points[own])
            })
        })?;
        Ok(QuantizedWeights::of_nibbles(nibbles, self.dims))
    }
}
