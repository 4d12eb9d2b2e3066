//! The U-Net. Each level looks at its input, asks the level below about a copy of half the size, and then
//! looks at both together.
//!
//! ```text
//! pictures ─ encoder ─┬──────────────────────────────────────┬─ concat ─ decoder ─ head ─ logits
//!                     └─ max pooling ─ next level ─ enlarge ─┘
//! ```

use fastrand::Rng;
use onednn::{Arithmetic, Concat, Result, Tensor};

use crate::layers::{CHANNELS, Conv, Enlargement, Norm, Tape, hardswish, max_pool};

pub struct UNet {
    top: Level,
    head: Conv,
}

impl UNet {
    pub fn new(colours: usize, widths: &[usize], classes: usize, rng: &mut Rng) -> Result<Self> {
        let top = Level::new(colours, widths, rng)?;
        Ok(Self { top, head: Conv::new(widths[0], classes, 1, rng)? })
    }

    /// Gives each pixel a logit for each class.
    pub fn forward<'a>(&'a mut self, pictures: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let features = self.top.forward(pictures, tape)?;
        self.head.forward(features, tape)
    }
}

struct Level {
    encoder: Block,
    /// The coarsest level has none.
    detour: Option<Box<Detour>>,
}

impl Level {
    fn new(inputs: usize, widths: &[usize], rng: &mut Rng) -> Result<Self> {
        let encoder = Block::new(inputs, widths[0], rng)?;
        let detour = match &widths[1..] {
            [] => None,
            lower_widths => Some(Box::new(Detour::new(widths[0], lower_widths, rng)?)),
        };
        Ok(Self { encoder, detour })
    }

    fn forward<'a>(&'a mut self, x: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let features = self.encoder.forward(x, tape)?;
        match &mut self.detour {
            Some(detour) => detour.forward(features, tape),
            None => Ok(features),
        }
    }
}

/// The way through the lower levels, and the skip connection past them.
struct Detour {
    lower: Level,
    enlargement: Enlargement,
    decoder: Block,
}

impl Detour {
    fn new(width: usize, lower_widths: &[usize], rng: &mut Rng) -> Result<Self> {
        Ok(Self {
            lower: Level::new(width, lower_widths, rng)?,
            enlargement: Enlargement::new(lower_widths[0], width, rng)?,
            decoder: Block::new(2 * width, width, rng)?,
        })
    }

    fn forward<'a>(&'a mut self, fine: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let mut branch = Tape::default();
        let coarse = max_pool(&fine, &mut branch)?;
        let coarse = self.lower.forward(coarse, &mut branch)?;
        let context = self.enlargement.forward(coarse, &mut branch)?;

        let concat = Concat::new(CHANNELS);
        let joined = concat.apply(&[&fine, &context])?;
        tape.record(move |d_joined, rate| {
            let mut d_fine = Tensor::zeros_like(fine)?;
            let mut d_context = Tensor::zeros_like(context)?;
            concat.backward(d_joined, [&mut d_fine, &mut d_context])?;
            // Both ways start at the fine features, so their gradients add up there.
            Arithmetic::add().apply(d_fine, branch.learn(d_context, rate)?)
        });
        self.decoder.forward(joined, tape)
    }
}

/// Two rounds of a 3x3 convolution, a group norm and a hardswish.
struct Block {
    convs: [Conv; 2],
    norms: [Norm; 2],
}

impl Block {
    fn new(inputs: usize, width: usize, rng: &mut Rng) -> Result<Self> {
        Ok(Self {
            convs: [Conv::new(inputs, width, 3, rng)?, Conv::new(width, width, 3, rng)?],
            norms: [Norm::new(width)?, Norm::new(width)?],
        })
    }

    fn forward<'a>(&'a mut self, mut x: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        for (conv, norm) in self.convs.iter_mut().zip(&mut self.norms) {
            x = conv.forward(x, tape)?;
            x = norm.forward(x, tape)?;
            x = hardswish(x, tape)?;
        }
        Ok(x)
    }
}
