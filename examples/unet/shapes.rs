//! Draws noisy pictures of shapes. Their colours are random, so only the outline tells a shape's class.

use std::array;
use std::f32::consts::TAU;
use std::iter::repeat_with;

use fastrand::Rng;
use onednn::{Format, Result, Tensor, TensorRef};

pub const SIDE: usize = 32;
pub const COLOURS: usize = 3;
const SHAPES_PER_PICTURE: usize = 3;
const NOISE: f32 = 0.15;

/// Red, green and blue, from about 0 to 1.
pub type Colour = [f32; COLOURS];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Background,
    Disc,
    Square,
    Triangle,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Background, Self::Disc, Self::Square, Self::Triangle];
}

/// The pixels of some pictures, row by row, and the class of each.
#[derive(Default)]
pub struct Batch {
    pub pixels: Vec<Colour>,
    pub classes: Vec<Class>,
}

impl Batch {
    pub fn draw(pictures: usize, rng: &mut Rng) -> Self {
        let mut batch = Self::default();
        (0..pictures).for_each(|_| batch.draw_picture(rng));
        batch
    }

    fn draw_picture(&mut self, rng: &mut Rng) {
        let background: Colour = array::from_fn(|_| between(0.0, 0.4, rng));
        let shapes = Shape::scatter(rng);
        for y in 0..SIDE {
            for x in 0..SIDE {
                let shape = shapes.iter().find(|shape| shape.covers(x as f32, y as f32));
                let colour = shape.map_or(background, |shape| shape.colour);
                self.pixels.push(colour.map(|value| value + between(-NOISE, NOISE, rng)));
                self.classes.push(shape.map_or(Class::Background, |shape| shape.class));
            }
        }
    }

    fn len(&self) -> usize {
        self.pixels.len() / (SIDE * SIDE)
    }

    /// The dims are `[N, C, H, W]`, but the colours of a pixel stay together, which convolutions prefer.
    pub fn pictures(&self) -> Result<Tensor> {
        let pixels =
            TensorRef::new(self.pixels.as_flattened(), &[self.len(), SIDE, SIDE, COLOURS])?;
        pixels.permute(&[0, 3, 1, 2])?.to_format(Format::ChannelsLast)
    }

    pub fn labels(&self) -> Result<Tensor> {
        let labels = self.classes.iter().map(|&class| class as u8).collect();
        Tensor::from_vec(labels, &[self.len(), SIDE, SIDE])
    }
}

struct Shape {
    class: Class,
    colour: Colour,
    x: f32,
    y: f32,
    /// The radius of a circle round the shape, which is all of a disc.
    radius: f32,
    /// The direction in which each straight side faces.
    normals: Vec<[f32; 2]>,
    /// How far those sides are from the centre.
    apothem: f32,
}

impl Shape {
    fn random(rng: &mut Rng) -> Self {
        let (class, sides, radius) = match rng.u8(..3) {
            0 => (Class::Disc, 0, between(4.0, 6.5, rng)),
            1 => (Class::Square, 4, between(5.0, 8.0, rng)),
            _ => (Class::Triangle, 3, between(6.0, 9.0, rng)),
        };
        let (turn, corner) = (between(0.0, TAU, rng), TAU / sides as f32);
        let angles = (0..sides).map(|side| turn + side as f32 * corner);
        let [x, y] = array::from_fn(|_| between(radius - 1.0, SIDE as f32 - radius, rng));
        Self {
            class,
            colour: array::from_fn(|_| between(0.35, 1.0, rng)),
            x,
            y,
            radius,
            normals: angles.map(|angle| [angle.cos(), angle.sin()]).collect(),
            apothem: radius * (corner / 2.0).cos(),
        }
    }

    /// Some shapes that overlap only a little.
    fn scatter(rng: &mut Rng) -> Vec<Self> {
        const TRIES: usize = 20;
        let mut shapes = Vec::<Self>::new();
        for shape in repeat_with(|| Self::random(rng)).take(TRIES) {
            if shapes.len() < SHAPES_PER_PICTURE && !shapes.iter().any(|it| it.crowds(&shape)) {
                shapes.push(shape);
            }
        }
        shapes
    }

    fn crowds(&self, other: &Self) -> bool {
        (self.x - other.x).hypot(self.y - other.y) < 0.9 * (self.radius + other.radius)
    }

    fn covers(&self, x: f32, y: f32) -> bool {
        let (x, y) = (x - self.x, y - self.y);
        x * x + y * y <= self.radius * self.radius
            && self.normals.iter().all(|[cos, sin]| x * cos + y * sin <= self.apothem)
    }
}

fn between(low: f32, high: f32, rng: &mut Rng) -> f32 {
    low + (high - low) * rng.f32()
}
