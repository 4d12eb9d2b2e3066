//! Prepares a photo as ResNet's training did.

use std::fs;
use std::io::Cursor;
use std::iter::zip;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage};

pub const SIDE: u32 = 224;
const SCALED_SIDE: u32 = 256;

/// Those of ImageNet, for red, green and blue.
const MEANS_AND_DEVIATIONS: [(f32, f32); 3] = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

/// The normalised middle of the photo, with its channels last.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let photo =
        decode(path).with_context(|| format!("cannot read the image {}", path.display()))?;
    // Scaled whole, a thin strip would fill the memory.
    let short = photo.width().min(photo.height());
    let photo = middle(&photo, [photo.width(), photo.height()].map(|side| side.min(4 * short)));
    let [width, height] = [photo.width(), photo.height()].map(|side| side * SCALED_SIDE / short);
    let photo = middle(&imageops::resize(&photo, width, height, FilterType::CatmullRom), [SIDE; 2]);
    let values = zip(photo.into_raw(), MEANS_AND_DEVIATIONS.iter().cycle());
    Ok(values
        .map(|(value, (mean, deviation))| (f32::from(value) / 255.0 - mean) / deviation)
        .collect())
}

/// Upright, and on white where it is transparent.
fn decode(path: &Path) -> Result<RgbImage> {
    let bytes = fs::read(path)?;
    ensure!(!is_cut_jpeg(&bytes), "it is cut short");
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        (1..=1 << 28).contains(&(u64::from(width) * u64::from(height))),
        "it has {width}x{height} pixels"
    );
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    let photo = photo.into_rgba8();
    Ok(RgbImage::from_fn(photo.width(), photo.height(), |x, y| {
        let [red, green, blue, alpha] = photo[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8))
    }))
}

/// The decoder would fill in the rest. The segments before the pixels may hold a whole thumbnail.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return false };
    while let &[0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|marker| marker == b"\xff\xd9")
}

fn middle(photo: &RgbImage, [width, height]: [u32; 2]) -> RgbImage {
    let (left, top) = ((photo.width() - width) / 2, (photo.height() - height) / 2);
    imageops::crop_imm(photo, left, top, width, height).to_image()
}
