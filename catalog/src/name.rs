//! The names of tensors, which print as the golden files spell them.
//!
//! Every operator's data is x and its result y, so a loss's logits are [`X`], attention's
//! queries too, and a matmul's factors [`X`] and [`W`]. Several tensors of a kind are numbered: `x0`, `x1` and so on.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    stem: &'static str,
    pub is_gradient: bool,
    pub number: Option<usize>,
}

pub const X: Name = Name::new("x");
pub const Y: Name = Name::new("y");
pub const W: Name = Name::new("w");
pub const K: Name = Name::new("k");
pub const V: Name = Name::new("v");
pub const BIAS: Name = Name::new("bias");
pub const RESIDUAL: Name = Name::new("residual");
pub const MASK: Name = Name::new("mask");
pub const LENGTHS: Name = Name::new("lengths");
pub const TEMPERATURES: Name = Name::new("temperatures");
pub const SLOPE: Name = Name::new("slope");
pub const LABELS: Name = Name::new("labels");
pub const WEIGHTS: Name = Name::new("weights");
pub const INDICES: Name = Name::new("indices");
pub const POSITIONS: Name = Name::new("positions");
pub const COS: Name = Name::new("cos");
pub const SIN: Name = Name::new("sin");
pub const MEAN: Name = Name::new("mean");
pub const VARIANCE: Name = Name::new("variance");
pub const MEAN_SQUARE: Name = Name::new("mean_square");
pub const SCALE: Name = Name::new("scale");
pub const SHIFT: Name = Name::new("shift");

pub const DX: Name = X.gradient();
pub const DY: Name = Y.gradient();
pub const DW: Name = W.gradient();
pub const DK: Name = K.gradient();
pub const DV: Name = V.gradient();
pub const D_BIAS: Name = BIAS.gradient();
pub const D_SLOPE: Name = SLOPE.gradient();
pub const D_SCALE: Name = SCALE.gradient();
pub const D_SHIFT: Name = SHIFT.gradient();

impl Name {
    pub const fn new(stem: &'static str) -> Self {
        Self { stem, is_gradient: false, number: None }
    }

    pub const fn gradient(self) -> Self {
        Self { is_gradient: true, ..self }
    }

    /// The tensor that this is, or is the gradient of.
    pub const fn primal(self) -> Self {
        Self { is_gradient: false, ..self }
    }

    pub const fn nth(self, number: usize) -> Self {
        Self { number: Some(number), ..self }
    }

    /// The name without its number.
    pub const fn kind(self) -> Self {
        Self { number: None, ..self }
    }

    /// The names of so many tensors of this kind. A single one has no number.
    pub fn each(self, count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |number| if count == 1 { self } else { self.nth(number) })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_gradient { "d" } else { "" }, self.stem)?;
        self.number.map_or(Ok(()), |number| write!(f, "{number}"))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
