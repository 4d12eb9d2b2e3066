//! Scales a photo to the very bytes that Pillow 13 gives. The crate `image` rounds some of them the
//! other way, and that moves a label's probability by tenths of a percent.

use std::f64::consts::PI;
use std::iter::zip;

use image::{Rgb, RgbImage};

/// Pillow rounds a filter's weights to this many binary places.
const WEIGHT_BITS: u32 = 22;

#[derive(Clone, Copy)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    /// The middle square of the photo as scaled to `width` and `height`. The rest is never computed.
    pub fn scale_and_crop(
        self,
        photo: &RgbImage,
        [width, height]: [u64; 2],
        side: u32,
    ) -> RgbImage {
        let scale = |photo: &RgbImage, [first, second]: [u64; 2]| {
            self.rows_to_columns(&self.rows_to_columns(photo, first, side), second, side)
        };
        // Each pass rounds to bytes, so their order matters. Pillow starts with the width, unless
        // the photo loses more than twice as many rows as columns.
        let lost_columns = u64::from(photo.width()).saturating_sub(width);
        if u64::from(photo.height()).saturating_sub(height) > 2 * lost_columns {
            transpose(&scale(&transpose(photo), [height, width]))
        } else {
            scale(photo, [width, height])
        }
    }

    /// Scales each row to `scaled` pixels, and makes its middle `kept` a column of the result.
    fn rows_to_columns(self, photo: &RgbImage, scaled: u64, kept: u32) -> RgbImage {
        let step = f64::from(photo.width()) / scaled as f64;
        let positions = ((scaled - u64::from(kept)) / 2..).take(kept as usize);
        let windows = Vec::from_iter(positions.map(|at| self.window(at, step, photo.width())));
        let mut result = RgbImage::new(photo.height(), kept);
        for (x, row) in zip(0.., photo.as_chunks::<3>().0.chunks(photo.width() as usize)) {
            for (y, (first, weights)) in zip(0.., &windows) {
                let mut sums = [1 << (WEIGHT_BITS - 1); 3];
                for (pixel, weight) in zip(&row[*first..], weights) {
                    zip(&mut sums, pixel)
                        .for_each(|(sum, &value)| *sum += weight * i32::from(value));
                }
                result[(x, y)] = Rgb(sums.map(|sum| (sum >> WEIGHT_BITS).clamp(0, 255) as u8));
            }
        }
        result
    }

    /// The first of a row's `len` pixels that the scaled pixel at `position` draws on, and their weights.
    fn window(self, position: u64, step: f64, len: u32) -> (usize, Vec<i32>) {
        // A filter widens when it shrinks a photo, so that every pixel counts.
        let (centre, stretch) = ((position as f64 + 0.5) * step, step.max(1.0));
        let reach = self.radius() * stretch;
        let [first, end] = [-reach, reach].map(|offset| (centre + offset + 0.5) as usize);
        let distances = (first..end.min(len as usize)).map(|at| (at as f64 - centre + 0.5).abs());
        let weights = Vec::from_iter(distances.map(|distance| self.weight(distance / stretch)));
        let (total, one) = (weights.iter().sum::<f64>(), f64::from(1 << WEIGHT_BITS));
        (first, weights.iter().map(|weight| (weight / total * one).round() as i32).collect())
    }

    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            _ if distance >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - distance,
            // These are the two pieces of the Catmull-Rom spline.
            Self::Bicubic if distance < 1.0 => 1.0 + distance.powi(2) * (1.5 * distance - 2.5),
            Self::Bicubic => 0.5 * (1.0 - distance) * (2.0 - distance).powi(2),
            Self::Lanczos => sinc(distance) * sinc(distance / self.radius()),
        }
    }
}

fn transpose(photo: &RgbImage) -> RgbImage {
    RgbImage::from_fn(photo.height(), photo.width(), |x, y| photo[(y, x)])
}
