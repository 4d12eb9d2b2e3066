//! Reads a model's tensors.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use onednn::{DataType, Format, Layout, Tensor, bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

/// The tensors of a safetensors file. Each is read when it is asked for, which keeps the peak memory low.
pub struct Weights {
    path: PathBuf,
    file: File,
    index: Metadata,
    data_start: u64,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let (index, data_start) =
            read_index(&file).context("it is cut short, or is not a safetensors file")?;
        Ok(Self { path: path.to_owned(), file, index, data_start })
    }

    pub fn dims(&self, name: &str) -> Option<&[usize]> {
        self.index.info(name).map(|info| &info.shape[..])
    }

    /// The tensor in f32, if it has these dims.
    pub fn get(&self, name: &str, dims: &[usize]) -> Result<Tensor> {
        let path = self.path.display();
        let info = self.index.info(name).with_context(|| format!("{path} has no tensor {name}"))?;
        ensure!(
            info.shape == dims,
            "{name} in {path} has the shape {:?}, not {dims:?}",
            info.shape
        );
        let mut tensor = Tensor::zeros(Layout::new(dims, Format::Plain)?, DataType::F32)?;
        let (values, start) =
            (tensor.as_mut_slice()?, self.data_start + info.data_offsets.0 as u64);
        match info.dtype {
            Dtype::F32 => self.decode(start, values, f32::from_le_bytes),
            Dtype::BF16 => self.decode(start, values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F16 => self.decode(start, values, |bytes| f16::from_le_bytes(bytes).to_f32()),
            other => bail!("{name} in {path} is {other:?}, not F32, BF16 or F16"),
        }
        .with_context(|| format!("cannot read {path}"))?;
        ensure!(values.iter().all(|value| value.is_finite()), "{name} in {path} is not finite");
        Ok(tensor)
    }

    fn decode<const N: usize>(
        &self,
        start: u64,
        values: &mut [f32],
        value: impl Fn([u8; N]) -> f32,
    ) -> Result<()> {
        let mut bytes = [[0; N]; 1 << 14];
        for (start, values) in
            (start..).step_by(size_of_val(&bytes)).zip(values.chunks_mut(bytes.len()))
        {
            self.file.read_exact_at(bytes[..values.len()].as_flattened_mut(), start)?;
            values.iter_mut().zip(&bytes).for_each(|(to, &from)| *to = value(from));
        }
        Ok(())
    }
}

/// Also gives the position of the data.
fn read_index(mut file: &File) -> Result<(Metadata, u64)> {
    let mut len = [0; 8];
    file.read_exact(&mut len)?;
    let len = u64::from_le_bytes(len);
    let index: Metadata = serde_json::from_reader(BufReader::new(file.take(len)))?;
    let (size, found) =
        (len.saturating_add(8).saturating_add(index.data_len() as u64), file.metadata()?.len());
    ensure!(size == found, "it has {found} bytes, not {size}");
    Ok((index, 8 + len))
}
