//! The activation that a routine applies to a tile of its products, with the same bits as on its own.
#![allow(unsafe_code)]

use super::row::Sheet;
use crate::DataType;
use crate::kernel::elementwise::{Constructor, Parameters};
use crate::kernel::{Kernel, MAX_OPERANDS, Strided};

pub(crate) enum TileActivation {
    Vector { kernel: Constructor, parameters: Parameters },
    Exact(Box<dyn Fn(f64) -> f64 + Send + Sync>),
}

impl TileActivation {
    /// Reads a tile, and writes the bytes of as many floats of a type. They may be the tile's own.
    pub(super) fn apply(&self, to: Sheet<'_, true, u8>, data_type: DataType, tile: Sheet<'_>) {
        assert!(to.rows() == tile.rows() && to.len() == tile.len() * data_type.size());
        let operand = |data_type: DataType, stride, is_far| Strided {
            data_type,
            accumulate: false,
            is_far,
            streams: false,
            strides: [stride, data_type.size()],
            block: 1,
        };
        let output = operand(data_type, to.stride(), to.extent().0 != tile.extent().0);
        match self {
            Self::Vector { kernel, parameters } => {
                let input = operand(DataType::F32, tile.stride() * size_of::<f32>(), false);
                let mut addresses = [tile.extent().0; MAX_OPERANDS];
                addresses[0] = to.extent().0;
                let kernel = kernel([tile.rows(), tile.len()], &[output, input], *parameters);
                // SAFETY: each operand is a sheet with its own strides, and the assertion checks their dims.
                unsafe { kernel.run(&addresses) };
            }
            Self::Exact(function) => {
                for (row, at) in
                    (0..tile.rows()).flat_map(|row| (0..tile.len()).map(move |at| (row, at)))
                {
                    let element = to.row(row).narrow(at * data_type.size(), data_type.size());
                    let value = function(tile.row(row).get(at).into()) as f32;
                    // SAFETY: `narrow` checks the element's bytes, which are writable.
                    unsafe { output.write(element.as_sheet().extent().0, value.into()) };
                }
            }
        }
    }
}
