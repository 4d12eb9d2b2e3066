//! One call of a primitive, in the words of oneDNN's logs.

use anyhow::{Context as _, Result, bail};

use crate::choices::{Type, Weights};

#[derive(Default)]
pub struct Call {
    /// Such as `convolution` or `inner_product`.
    pub primitive: String,
    pub direction: Direction,
    pub sources: Vec<Memory>,
    pub weights: Option<Memory>,
    pub bias: Option<Bias>,
    /// Without one, the result is stored as the first source is.
    pub destination: Option<Memory>,
    pub is_in_place: bool,
    /// In lower case, without the primitive's name before it.
    pub algorithm: String,
    pub alpha: f64,
    /// The power of a reduction to a norm.
    pub power: f64,
    pub axis: isize,
    /// Those of a norm, a letter each.
    pub flags: String,
    pub attributes: Attributes,
    /// Dims or a descriptor.
    pub problem: String,
    /// Takes the place of the descriptor's.
    pub batch_size: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Direction {
    #[default]
    Inference,
    Training,
    BackwardData,
    BackwardWeights,
    /// The gradients of the data and of the parameters.
    Backward,
}

/// How a tensor is stored.
#[derive(Clone, Default)]
pub struct Memory {
    pub data_type: String,
    /// Such as `aBcd16b`. It is absent while oneDNN has yet to choose.
    pub tag: Option<String>,
    /// Whether the choice of layout was left to oneDNN.
    pub is_chosen: bool,
    pub has_strides: bool,
    /// Whether int8 weights end in the sums that make up for a zero point.
    pub has_sums: bool,
}

pub struct Bias {
    /// The axes of y along which it varies, a bit for each. Only a matmul's are not the channels.
    pub mask: Option<u32>,
}

#[derive(Default)]
pub struct Attributes {
    pub scales: Vec<Quantity>,
    pub zero_points: Vec<Quantity>,
    /// Each as in `eltwise_relu:0.1` or `add:f32:per_oc`.
    pub post_ops: Vec<String>,
    /// Those that leave the work much as it is, or only allow oneDNN a shortcut.
    pub hints: Vec<String>,
}

/// The scales or the zero points of one tensor.
pub struct Quantity {
    /// Such as `src`, `wei` or `dst`.
    pub tensor: String,
    pub is_single: bool,
    pub has_groups: bool,
}

impl Direction {
    pub fn is_backward(self) -> bool {
        !matches!(self, Self::Inference | Self::Training)
    }
}

impl Memory {
    /// What these are as the weights of a layer on floats, if they are integers.
    pub fn compression(&self) -> Option<Weights> {
        match self.data_type.as_str() {
            "s8" | "u8" => Some(Weights::Int8),
            "s4" | "u4" => Some(Weights::Int4),
            _ => None,
        }
    }

    pub fn element(&self) -> Result<Type> {
        Ok(match self.data_type.as_str() {
            "f32" => Type::F32,
            "bf16" => Type::Bf16,
            "f16" => Type::F16,
            "f64" => Type::F64,
            "u8" => Type::U8,
            "s8" => Type::I8,
            other => bail!("no case has tensors of {other}"),
        })
    }
}

impl Attributes {
    /// Takes an attribute by its name without `attr-`. Logs and batch files spell the values alike.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let entries = value.split(['+', ';']).filter(|entry| !entry.is_empty());
        match name {
            "scales" => self.scales.extend(entries.map(Quantity::read)),
            "oscale" => self.scales.push(Quantity::read(&format!("wei:{value}"))),
            "zero-points" => self.zero_points.extend(entries.map(Quantity::read)),
            "post-ops" => self.post_ops.extend(entries.map(str::to_lowercase)),
            "scratchpad" | "deterministic" => {}
            "fpmath" | "acc-mode" | "acc" if value == "strict" => {}
            "fpmath" | "acc-mode" | "acc" => self.hints.push(format!("attr-{name}:{value}")),
            _ => bail!("no case has the attribute {name}"),
        }
        Ok(())
    }
}

impl Quantity {
    /// Reads `src0:0:f32` or `wei:per_oc:f32:32x1`.
    fn read(entry: &str) -> Self {
        let mut fields = entry.split(':');
        let tensor = fields.next().unwrap_or("").trim_end_matches(|c: char| c.is_ascii_digit());
        let mask = fields.next();
        let is_single = matches!(mask, None | Some("0" | "common" | "host_scalar"));
        // OpenVINO gives the dims of the scales here, even if there is one for each output.
        let is_group =
            |field: &str| field.contains('x') && !(mask == Some("1") && field.ends_with("x1"));
        Self { tensor: tensor.to_owned(), is_single, has_groups: fields.any(is_group) }
    }
}

/// Takes the name of the primitive off that of an algorithm, as in `eltwise_relu`.
pub fn short_algorithm(name: &str) -> String {
    let (name, prefixes) =
        (name.to_lowercase(), ["eltwise_", "binary_", "pooling_", "reduction_", "resampling_"]);
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
}

pub fn number<T: std::str::FromStr>(name: &str, text: &str) -> Result<T> {
    text.parse().ok().with_context(|| format!("expected a number for {name}, but found {text:?}"))
}
