//! The activations that come with the feature `layers`, so that a build without it compiles none of their kernels.

use super::Activation;
use crate::Pass;
use crate::kernel::elementwise::{Constructor, Elementwise};
use crate::kernel::layers::elementary as kernels;
use crate::primitive::Eltwise;

/// One pass of a function: its kernel, and the same in f64, as a function of x or y, dy and the parameters.
#[derive(Clone, Copy)]
pub(super) struct ElementaryPass {
    pub(super) kernel: Constructor,
    pub(super) formula: fn(f64, f64, [f64; 2]) -> f64,
}

#[derive(Clone, Copy)]
pub(super) struct Elementary {
    pub(super) algorithm: Eltwise,
    forward: ElementaryPass,
    backward: ElementaryPass,
    pub(super) from_output: Option<ElementaryPass>,
}

impl Elementary {
    pub(super) fn pass(self, pass: Pass) -> ElementaryPass {
        match self.from_output {
            Some(from_output) if pass.is_from_output() => from_output,
            _ if pass.is_backward() => self.backward,
            _ => self.forward,
        }
    }
}

macro_rules! pass {
    ($kernel:ident, $formula:expr) => {
        ElementaryPass { kernel: Elementwise::new::<kernels::$kernel>, formula: $formula }
    };
}

impl Activation {
    /// Returns `None` for an activation of the core.
    pub(super) fn elementary(self) -> Option<Elementary> {
        let (scale, shift) = (1.0 / 6.0, 0.5);
        Some(match self {
            Self::Hardsigmoid => Elementary {
                algorithm: Eltwise::HardSigmoid { scale, shift },
                forward: pass!(Hardsigmoid, |x, _, _| hardsigmoid(x)),
                backward: pass!(HardsigmoidGradient, |x, dy, _| only_if(x.abs() < 3.0, dy / 6.0)),
                from_output: None,
            },
            Self::Hardswish => Elementary {
                algorithm: Eltwise::HardSwish { scale, shift },
                forward: pass!(Hardswish, |x, _, _| x * hardsigmoid(x)),
                backward: pass!(HardswishGradient, |x, dy, _| match x {
                    ..=-3.0 => 0.0,
                    3.0.. => dy,
                    _ => dy * (x / 3.0 + 0.5),
                }),
                from_output: None,
            },
            Self::Clip(min, max) => Elementary {
                algorithm: Eltwise::ClipV2 { low: min as f32, high: max as f32 },
                forward: pass!(Clip, |x, _, [min, max]| x.clamp(min, max)),
                backward: pass!(ClipGradient, |x, dy, [min, max]| only_if(min < x && x < max, dy)),
                from_output: None,
            },
            Self::Exp => Elementary {
                algorithm: Eltwise::Exp,
                forward: pass!(Exp, |x, _, _| x.exp()),
                backward: pass!(ExpGradient, |x, dy, _| dy * x.exp()),
                from_output: Some(pass!(ExpGradientFromOutput, |y, dy, _| dy * y)),
            },
            Self::Log => Elementary {
                algorithm: Eltwise::Log,
                forward: pass!(Log, |x, _, _| x.ln()),
                backward: pass!(LogGradient, |x, dy, _| dy / x),
                from_output: None,
            },
            Self::Sqrt => Elementary {
                algorithm: Eltwise::Sqrt,
                forward: pass!(Sqrt, |x, _, _| x.sqrt()),
                backward: pass!(SqrtGradient, |x, dy, _| dy / (2.0 * x.sqrt())),
                from_output: Some(pass!(SqrtGradientFromOutput, |y, dy, _| dy / (2.0 * y))),
            },
            Self::Abs => Elementary {
                algorithm: Eltwise::Abs,
                forward: pass!(Abs, |x, _, _| x.abs()),
                backward: pass!(AbsGradient, |x, dy, _| dy * only_if(x.abs() > 0.0, x.signum())),
                from_output: None,
            },
            _ => return None,
        })
    }
}

fn hardsigmoid(x: f64) -> f64 {
    (x + 3.0).clamp(0.0, 6.0) / 6.0
}

/// Gives 0 where the condition fails, even for an infinite value.
fn only_if(condition: bool, value: f64) -> f64 {
    if condition { value } else { 0.0 }
}
