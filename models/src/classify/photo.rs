//! Decodes an image file.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage};

/// The photo, upright, and on white where it is transparent.
pub fn read(path: &Path) -> Result<RgbImage> {
    decode(path).with_context(|| format!("cannot read the image {}", path.display()))
}

fn decode(path: &Path) -> Result<RgbImage> {
    let bytes = fs::read(path)?;
    ensure!(!is_cut_jpeg(&bytes), "it is cut short");
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let (width, height) = decoder.dimensions();
    // Scaling holds a row of the model's square for each of the photo's, so the height has a limit too.
    ensure!(
        (1..=1 << 28).contains(&(u64::from(width) * u64::from(height))) && height <= 1 << 18,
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
