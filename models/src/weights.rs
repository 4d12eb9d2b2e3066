//! Reads a model's tensors.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::iter::zip;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::CrcWriter;
use onednn::{DataType, Reorder, Tensor, TensorMut};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

/// A tensor is read and converted in blocks of this many elements, so it is never held twice.
const BLOCK: usize = 1 << 16;

/// The tensors of safetensors files. Each is read when it is asked for, which keeps the peak memory low.
pub struct Weights {
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    index: Metadata,
    data_start: u64,
}

/// A tensor in its file.
struct Stored<'a> {
    name: &'a str,
    shard: &'a Shard,
    info: &'a TensorInfo,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let shard = Shard::read_index(path, File::open(path)?);
        Ok(Self { shards: vec![shard.context("it is cut short, or is not a safetensors file")?] })
    }

    pub fn dims(&self, name: &str) -> Option<&[usize]> {
        self.shards.iter().find_map(|shard| Some(&shard.index.info(name)?.shape[..]))
    }

    /// The tensor in f32, if it has these dims.
    pub fn get(&self, name: &str, dims: &[usize]) -> Result<Tensor> {
        self.get_as(name, dims, DataType::F32)
    }

    pub fn get_as(&self, name: &str, dims: &[usize], data_type: DataType) -> Result<Tensor> {
        let stored = self.find(name, dims)?;
        let mut tensor = Tensor::zeros(dims, data_type)?;
        stored.read_into(tensor.view_mut())?;
        Ok(tensor)
    }

    /// Several matrices, one below the other. Each part is a name, and the rows that it must have.
    pub fn stacked(
        &self,
        parts: &[(String, usize)],
        columns: usize,
        data_type: DataType,
    ) -> Result<Tensor> {
        let stored = parts.iter().map(|(name, rows)| self.find(name, &[*rows, columns]));
        let stored = stored.collect::<Result<Vec<_>>>()?;
        let rows = Vec::from_iter(parts.iter().map(|&(_, rows)| rows));
        let mut tensor = Tensor::zeros(&[rows.iter().sum(), columns], data_type)?;
        for (stored, part) in zip(stored, tensor.view_mut().split(0, &rows)?) {
            stored.read_into(part)?;
        }
        Ok(tensor)
    }

    /// A checksum of the files, by which a table of scales knows its weights.
    pub fn crc32(&self) -> Result<u32> {
        let mut sink = CrcWriter::new(io::sink());
        for Shard { path, .. } in &self.shards {
            let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut sink));
            copied.with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(sink.crc().sum())
    }

    fn find<'a>(&'a self, name: &'a str, dims: &[usize]) -> Result<Stored<'a>> {
        let in_shard =
            |shard: &'a Shard| Some(Stored { name, shard, info: shard.index.info(name)? });
        let stored =
            self.shards.iter().find_map(in_shard).with_context(|| match &self.shards[..] {
                [only] => format!("{} has no tensor {name}", only.path.display()),
                all => format!("none of the model's {} shards has the tensor {name}", all.len()),
            })?;
        let (path, shape) = (stored.shard.path.display(), &stored.info.shape);
        ensure!(shape == dims, "{name} in {path} has the shape {shape:?}, not {dims:?}");
        Ok(stored)
    }
}

/// Joins the shards of one model.
impl FromIterator<Self> for Weights {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self { shards: parts.into_iter().flat_map(|part| part.shards).collect() }
    }
}

impl Shard {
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
}

impl Stored<'_> {
    fn read_into(&self, tensor: TensorMut) -> Result<()> {
        let Self { name, shard, info } = self;
        let path = shard.path.display();
        let data_type = match info.dtype {
            Dtype::F32 => DataType::F32,
            Dtype::BF16 => DataType::Bf16,
            Dtype::F16 => DataType::F16,
            other => bail!("{name} in {path} is {other:?}, not F32, BF16 or F16"),
        };
        let count = tensor.layout().len();
        let (mut flat, mut bytes) = (tensor.reshape(&[count])?, Vec::new());
        for start in (0..count).step_by(BLOCK) {
            let len = BLOCK.min(count - start);
            bytes.resize(len * data_type.size(), 0);
            let offset = shard.data_start + (info.data_offsets.0 + start * data_type.size()) as u64;
            let read = shard.file.read_exact_at(&mut bytes, offset);
            read.with_context(|| format!("cannot read {path}"))?;
            let block = Tensor::from_le_bytes(&bytes, &[len], data_type)?.to_type(DataType::F32)?;
            // Unlike `all`, a fold has no early exit, so it is compiled to vector code.
            let is_finite =
                block.as_slice::<f32>()?.iter().fold(true, |all, it| all & it.is_finite());
            ensure!(is_finite, "{name} in {path} is not finite");
            Reorder::new().forward(block, flat.view_mut().narrow(0, start, len)?)?;
        }
        Ok(())
    }
}
