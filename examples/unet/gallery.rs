//! Shows some pictures in a row, with their true classes below them, and the network's answers below those.

use crate::shapes::{Batch, Class, Colour, SIDE};

const PICTURES: usize = 8;
const ZOOM: usize = 4;
/// A picture with a line to its right and below it.
const CELL: usize = SIDE + 1;
const WHITE: Colour = [1.0; 3];

/// The bytes of a BMP file.
pub fn bitmap(batch: &Batch, answers: &[Class]) -> Vec<u8> {
    encode(PICTURES * CELL * ZOOM, 3 * CELL * ZOOM, |x, y| {
        let (x, y) = (x / ZOOM, y / ZOOM);
        let pixel = (x / CELL * SIDE + y % CELL) * SIDE + x % CELL;
        match y / CELL {
            _ if x % CELL == SIDE || y % CELL == SIDE => WHITE,
            0 => batch.pixels[pixel],
            1 => colour_of(batch.classes[pixel]),
            _ => colour_of(answers[pixel]),
        }
    })
}

fn colour_of(class: Class) -> Colour {
    match class {
        Class::Background => [0.1, 0.1, 0.1],
        Class::Disc => [0.9, 0.6, 0.0],
        Class::Square => [0.3, 0.7, 0.9],
        Class::Triangle => [0.8, 0.3, 0.6],
    }
}

/// BMP has two short headers, and then the rows from the bottom up, with four bytes for each pixel.
fn encode(width: usize, height: usize, colour_at: impl Fn(usize, usize) -> Colour) -> Vec<u8> {
    const HEADERS_SIZE: usize = 54;
    const ONE_PLANE_OF_32_BITS: usize = 1 | 32 << 16;
    let of_file = [HEADERS_SIZE + 4 * width * height, 0, HEADERS_SIZE];
    let of_image = [40, width, height, ONE_PLANE_OF_32_BITS, 0, 0, 0, 0, 0, 0];

    let mut bytes = b"BM".to_vec();
    bytes.extend(of_file.iter().chain(&of_image).flat_map(|&field| (field as u32).to_le_bytes()));
    for y in (0..height).rev() {
        for x in 0..width {
            let [red, green, blue] = colour_at(x, y).map(|value| (255.0 * value) as u8);
            bytes.extend([blue, green, red, u8::MAX]);
        }
    }
    bytes
}
