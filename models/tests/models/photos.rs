//! A photo gives the same pixels, however it was saved.

use image::codecs::png::PngEncoder;
use image::{DynamicImage, GrayImage, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use onednn_models::checkpoint::Checkpoint;
use onednn_models::classify::photo;
use onednn_models::classify::preprocessor::Preprocessor;

use crate::support::tiny;

/// Always a PNG, under a name that says otherwise.
fn prepared(image: impl Into<DynamicImage>, exif: &[u8]) -> Vec<f32> {
    let file = tempfile::Builder::new().suffix(".jpg").tempfile().unwrap();
    let mut encoder = PngEncoder::new(&file);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    image.into().write_with_encoder(encoder).unwrap();
    let preprocessor = Preprocessor::read(&Checkpoint::Folder(tiny("resnet"))).unwrap();
    preprocessor.apply(&photo::read(file.path()).unwrap())
}

fn grey() -> DynamicImage {
    GrayImage::from_fn(30, 20, |x, y| Luma([(x * 7 + y) as u8])).into()
}

#[test]
fn grey_and_16_bits_are_colour() {
    let expected = prepared(grey().to_rgb8(), &[]);
    assert!(
        prepared(grey(), &[]) == expected && prepared(grey().to_luma_alpha16(), &[]) == expected
    );
}

#[test]
fn what_is_transparent_is_white() {
    let hidden = RgbaImage::from_fn(30, 20, |x, _| Rgba([9, 99, 0, if x < 15 { 0 } else { 255 }]));
    let shown = RgbImage::from_fn(30, 20, |x, _| Rgb(if x < 15 { [255; 3] } else { [9, 99, 0] }));
    assert!(prepared(hidden, &[]) == prepared(shown, &[]));
}

#[test]
fn a_camera_s_orientation_is_applied() {
    let turn_right = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    assert!(prepared(grey().rotate270(), turn_right) == prepared(grey(), &[]));
}

#[test]
fn a_single_pixel_and_a_long_strip_fill_the_square() {
    let [pixel, strip] =
        [1, 60_000].map(|width| prepared(GrayImage::from_pixel(width, 1, Luma([255])), &[]));
    assert!(pixel == strip && pixel.len() == 3 * 14 * 14);
    assert_eq!(pixel[0], (1.0 - 0.2) / 0.3);
}
