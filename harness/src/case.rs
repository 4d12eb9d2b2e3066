//! What is measured: an operator, its shapes and its settings.

use std::fmt;
use std::num::NonZeroUsize;

use anyhow::{Context as _, Result, ensure};
use clap::ValueEnum;
use onednn::{Activation, Backend, Context, DataType, Layout};
use serde::Serialize;

use crate::shapes::Shapes;

pub const LEAKY_SLOPE: f64 = 0.1;
pub const ELU_ALPHA: f64 = 1.0;

const MAX_CALLERS: usize = 256;

/// Declares an enum whose values have one spelling in flags, suites, names and messages to workers.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$help:meta])* $variant:ident = $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
        pub enum $name {
            $($(#[$help])* #[value(name = $text)] #[serde(rename = $text)] $variant),*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $text),* })
            }
        }
    };
}
pub(crate) use choices;

choices!(Op {
    Softmax = "softmax",
    LogSoftmax = "log_softmax",
    Concat = "concat",
    Relu = "relu",
    LeakyRelu = "leaky_relu",
    Elu = "elu",
    Selu = "selu",
    Gelu = "gelu",
    GeluTanh = "gelu_tanh",
    Sigmoid = "sigmoid",
    LogSigmoid = "log_sigmoid",
    Tanh = "tanh",
    Softplus = "softplus",
    Mish = "mish",
    Silu = "silu",
});
choices!(Pass { Forward = "forward", Backward = "backward" });
choices!(Type { F32 = "f32", Bf16 = "bf16", F16 = "f16", F64 = "f64" });
choices!(Format {
    Plain = "plain",
    ChannelsLast = "channels-last",
    Blocked8 = "blocked8",
    Blocked16 = "blocked16",
});
choices!(Request { Overwrite = "overwrite", Accumulate = "accumulate" });
choices!(Mask {
    None = "none",
    /// A bool for each element
    Full = "full",
    /// One lane of bools, for all lanes
    Broadcast = "broadcast",
    /// A length for each lane
    Lengths = "lengths",
});

/// The operators that take the same arguments.
#[derive(Clone, Copy)]
pub enum Family {
    Softmax { is_log: bool },
    Activation(Activation),
    Concat,
}

impl Op {
    pub fn family(self) -> Family {
        Family::Activation(match self {
            Self::Softmax => return Family::Softmax { is_log: false },
            Self::LogSoftmax => return Family::Softmax { is_log: true },
            Self::Concat => return Family::Concat,
            Self::Relu => Activation::Relu,
            Self::LeakyRelu => Activation::LeakyRelu(LEAKY_SLOPE),
            Self::Elu => Activation::Elu(ELU_ALPHA),
            Self::Selu => Activation::Selu,
            Self::Gelu => Activation::Gelu,
            Self::GeluTanh => Activation::GeluTanh,
            Self::Sigmoid => Activation::Sigmoid,
            Self::LogSigmoid => Activation::LogSigmoid,
            Self::Tanh => Activation::Tanh,
            Self::Softplus => Activation::Softplus,
            Self::Mish => Activation::Mish,
            Self::Silu => Activation::Silu,
        })
    }

    pub fn has_axis(self) -> bool {
        !matches!(self.family(), Family::Activation(_))
    }
}

impl From<Type> for DataType {
    fn from(element: Type) -> Self {
        match element {
            Type::F32 => Self::F32,
            Type::Bf16 => Self::Bf16,
            Type::F16 => Self::F16,
            Type::F64 => Self::F64,
        }
    }
}

impl From<Format> for onednn::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Plain => Self::Plain,
            Format::ChannelsLast => Self::ChannelsLast,
            Format::Blocked8 => Self::Blocked8,
            Format::Blocked16 => Self::Blocked16,
        }
    }
}

/// One call to check and time. Its `Display` form is the name that results are kept under.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub op: Op,
    pub shapes: Shapes,
    /// Below the rank.
    pub axis: usize,
    pub pass: Pass,
    pub element: Type,
    pub format: Format,
    pub request: Request,
    pub mask: Mask,
    pub backend: Backend,
    pub threads: Option<NonZeroUsize>,
    /// How many threads make the call at once.
    pub callers: NonZeroUsize,
}

impl Case {
    /// A forward case with the default settings.
    pub fn new(op: Op, shapes: Shapes, axis: isize) -> Result<Self> {
        let parts = shapes.parts();
        let rank = parts[0].len();
        let axis = if op.has_axis() { axis } else { 0 };
        let axis = (if axis < 0 { rank } else { 0 })
            .checked_add_signed(axis)
            .filter(|&axis| axis < rank)
            .with_context(|| format!("axis {axis} is out of range for rank {rank}"))?;
        ensure!(
            op == Op::Concat || parts.len() == 1,
            "{op} takes one shape, but {shapes} holds {}",
            parts.len()
        );
        let fits = |dims: &Vec<usize>| {
            dims.len() == rank && (0..rank).all(|i| i == axis || dims[i] == parts[0][i])
        };
        ensure!(parts.iter().all(fits), "the parts of {shapes} may differ along axis {axis} only");
        Ok(Self {
            op,
            shapes,
            axis,
            pass: Pass::Forward,
            element: Type::F32,
            format: Format::Plain,
            request: Request::Overwrite,
            mask: Mask::None,
            backend: Backend::Auto,
            threads: None,
            callers: NonZeroUsize::MIN,
        })
    }

    /// Refuses settings that do not go together.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.mask == Mask::None || matches!(self.op.family(), Family::Softmax { .. }),
            "{} takes no mask",
            self.op
        );
        ensure!(self.callers.get() <= MAX_CALLERS, "at most {MAX_CALLERS} callers can be timed");
        ensure!(
            self.callers.get() == 1 || self.threads == Some(NonZeroUsize::MIN),
            "several callers need one thread each: set threads to 1"
        );
        Layout::new(&self.dims(), self.format.into())?;
        self.context().map(drop)
    }

    pub fn context(&self) -> Result<Context> {
        let builder = Context::builder().backend(self.backend);
        let builder = match self.threads {
            Some(threads) => builder.threads(threads.get()),
            None => builder,
        };
        Ok(builder.build()?)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.map_or_else(crate::threads::available, NonZeroUsize::get)
    }

    /// The dims of the one tensor, or of the joined one.
    pub fn dims(&self) -> Vec<usize> {
        let parts = self.shapes.parts();
        let mut dims = parts[0].clone();
        dims[self.axis] = parts.iter().map(|part| part[self.axis]).sum();
        dims
    }

    pub fn elements(&self) -> usize {
        self.dims().iter().product()
    }

    /// The number of elements before the axis, along it and after it.
    pub fn extents(&self) -> [usize; 3] {
        let dims = self.dims();
        let (before, after) = (&dims[..self.axis], &dims[self.axis + 1..]);
        [before.iter().product(), dims[self.axis], after.iter().product()]
    }

    /// The dims of the inputs, mask aside, and of the outputs.
    pub fn operands(&self) -> [Vec<Vec<usize>>; 2] {
        let (parts, whole) = (self.shapes.parts().to_vec(), self.dims());
        match (self.op, self.pass) {
            (_, Pass::Forward) => [parts, vec![whole]],
            (Op::Concat, Pass::Backward) => [vec![whole], parts],
            (_, Pass::Backward) => [vec![whole; 2], parts],
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op, self.shapes)?;
        let settings = [
            self.op.has_axis().then(|| format!("axis={}", self.axis)),
            Some(self.pass.to_string()),
            (self.element != Type::F32).then(|| self.element.to_string()),
            (self.format != Format::Plain).then(|| self.format.to_string()),
            (self.request != Request::Overwrite).then(|| self.request.to_string()),
            (self.mask != Mask::None).then(|| format!("mask={}", self.mask)),
            (self.backend != Backend::Auto).then(|| format!("backend={}", self.backend)),
            self.threads.map(|threads| format!("threads={threads}")),
            (self.callers.get() > 1).then(|| format!("callers={}", self.callers)),
        ];
        settings.iter().flatten().try_for_each(|setting| write!(f, " {setting}"))
    }
}
