//! Reads a model's tensors.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use onednn::{DataType, Tensor};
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
        Self::read_index(path, file).context("it is cut short, or is not a safetensors file")
    }

    fn read_index(path: &Path, mut file: File) -> Result<Self> {
        let mut len = [0; 8];
        file.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        let index: Metadata = serde_json::from_reader(BufReader::new((&file).take(len)))?;
        let data_start = len.saturating_add(8);
        let size = data_start.saturating_add(index.data_len() as u64);
        let found = file.metadata()?.len();
        ensure!(size == found, "it has {found} bytes, not {size}");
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
        let data_type = match info.dtype {
            Dtype::F32 => DataType::F32,
            Dtype::BF16 => DataType::Bf16,
            Dtype::F16 => DataType::F16,
            other => bail!("{name} in {path} is {other:?}, not F32, BF16 or F16"),
        };
        let (start, end) = info.data_offsets;
        let bytes = self.read(start..end).with_context(|| format!("cannot read {path}"))?;
        let mut tensor = Tensor::from_le_bytes(&bytes, dims, data_type)?;
        if data_type != DataType::F32 {
            tensor = tensor.to_type(DataType::F32)?;
        }
        let is_finite = tensor.as_slice::<f32>()?.iter().all(|value| value.is_finite());
        ensure!(is_finite, "{name} in {path} is not finite");
        Ok(tensor)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, self.data_start + range.start as u64)?;
        Ok(bytes)
    }
}
