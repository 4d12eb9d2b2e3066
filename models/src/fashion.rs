//! The Fashion-MNIST data set, in its own IDX files.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;

use crate::inception::CLASSES;

pub const DEBIAN_FOLDER: &str = "/usr/share/datasets/fashion-mnist";
pub const SIDE: usize = 28;

pub struct Examples {
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

pub struct Batch {
    /// The pixels are normalised by the mean and the deviation of the training set.
    pub pixels: Vec<f32>,
    pub labels: Vec<u8>,
}

impl Examples {
    /// `part` is `train` or `t10k`.
    pub fn read(folder: &Path, part: &str) -> Result<Self> {
        let pixels = read_idx(folder, &format!("{part}-images-idx3-ubyte"), &[SIDE, SIDE])?;
        let labels = read_idx(folder, &format!("{part}-labels-idx1-ubyte"), &[])?;
        let (folder, images) = (folder.display(), pixels.len() / (SIDE * SIDE));
        ensure!(
            images == labels.len(),
            "{folder} has {images} {part} images, but {} labels",
            labels.len()
        );
        ensure!(images > 0, "{folder} has no {part} images");
        if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= CLASSES) {
            bail!("{folder} has the {part} label {label}, but there are only {CLASSES} classes");
        }
        Ok(Self { pixels, labels })
    }

    pub fn count(&self) -> usize {
        self.labels.len()
    }

    pub fn batch(&self, indices: &[usize]) -> Batch {
        let pixels =
            indices.iter().flat_map(|index| &self.pixels[index * SIDE * SIDE..][..SIDE * SIDE]);
        let pixels = pixels.map(|&pixel| (f32::from(pixel) / 255.0 - 0.286) / 0.353);
        let labels = indices.iter().map(|&index| self.labels[index]);
        Batch { pixels: pixels.collect(), labels: labels.collect() }
    }
}

/// The bytes of any number of items of dims `item`. The file may have been unpacked.
fn read_idx(folder: &Path, name: &str, item: &[usize]) -> Result<Vec<u8>> {
    let paths = [folder.join(format!("{name}.gz")), folder.join(name)];
    let path = paths.iter().find(|path| path.is_file()).with_context(|| {
        let help = "install Debian's dataset-fashion-mnist, or name a folder with `--data`";
        format!("there is no {}: {help}", paths[0].display())
    })?;
    let shown = path.display();
    let mut bytes = fs::read(path).with_context(|| format!("cannot read {shown}"))?;
    if *path == paths[0] {
        GzDecoder::new(&std::mem::take(&mut bytes)[..])
            .read_to_end(&mut bytes)
            .with_context(|| format!("{shown} is cut short, or is not a gzip file"))?;
    }
    let (header, data) = bytes.split_at(bytes.len().min(8 + 4 * item.len()));
    let header =
        Vec::from_iter(header.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word) as usize));
    let (magic, len) = (0x801 + item.len(), item.iter().product::<usize>());
    match header[..] {
        [found, count, ref dims @ ..] if found == magic && dims == item => {
            ensure!(
                data.len() == count * len,
                "{shown} should hold {count} items, but has {}",
                data.len() / len
            );
            Ok(data.to_vec())
        }
        _ => bail!("{shown} is not an IDX file of bytes, with items of the shape {item:?}"),
    }
}
