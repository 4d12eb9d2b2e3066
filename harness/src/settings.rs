//! The settings that a flag and a suite's column both give, and the cases that they multiply into.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use anyhow::Result;
use clap::{Arg, Args, Command};
use onednn::Backend;

use crate::attention::Attention;
use crate::case::Case;
use crate::choices::{
    Buffers, Cache, Dims, Format, Mask, Neighbour, Pass, Request, Type, Values, Weights, ZeroPoints,
};
use crate::layer::Fused;

/// An empty list leaves the default.
#[derive(Args, Clone, Debug, Default)]
#[command(
    next_help_heading = "Settings (they override a suite's; a list such as f32,bf16 is compared)"
)]
pub struct Settings {
    /// Passes to run [default: forward]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub passes: Vec<Pass>,
    /// Element type [default: f32]
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    pub element: Vec<Type>,
    /// plain, channels-last, blocked8, blocked16, or an order of axes such as acb [default: plain]
    #[arg(long, value_delimiter = ',')]
    pub format: Vec<Format>,
    /// Element type of y [default: that of x]
    #[arg(long = "to-type", value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    pub to_element: Vec<Type>,
    /// Memory format of y [default: that of x]
    #[arg(long, value_name = "FORMAT", value_delimiter = ',')]
    pub to_format: Vec<Format>,
    /// Which tensors of bytes have a zero point [default: none]
    #[arg(long, value_name = "TENSORS", value_delimiter = ',', ignore_case = true)]
    pub zero_points: Vec<ZeroPoints>,
    /// What happens to the output [default: overwrite]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub request: Vec<Request>,
    /// Mask of a softmax or of attention [default: none]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub mask: Vec<Mask>,
    /// Any of causal, bias and temperatures, joined by +, for a softmax or attention [default: none]
    #[arg(long, value_delimiter = ',')]
    pub attention: Vec<Attention>,
    /// Temperature of a softmax [default: 1]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true)]
    pub temperature: Vec<f64>,
    /// What follows a linear layer or a convolution, such as bias+residual+relu [default: none]
    #[arg(long, value_delimiter = ',')]
    pub fused: Vec<Fused>,
    /// How a matmul, a linear layer or a convolution gets its weights [default: plain]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub weights: Vec<Weights>,
    /// Element type of those weights [default: that of x, or i8 for bytes]
    #[arg(long = "weight-type", value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    pub weight_element: Vec<Type>,
    /// Order of the axes of a matmul's or a linear layer's plain weights, such as ba [default: plain]
    #[arg(long, value_name = "FORMAT", value_delimiter = ',')]
    pub weight_format: Vec<Format>,
    /// Whether those weights come from the caches or from memory [default: warm]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub cache: Vec<Cache>,
    /// What the input holds [default: ordinary]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub values: Vec<Values>,
    /// auto, onednn or native [default: auto]
    #[arg(long, value_delimiter = ',')]
    pub backend: Vec<Backend>,
    /// Threads for each call [default: all, or OMP_NUM_THREADS]
    #[arg(long, value_delimiter = ',')]
    pub threads: Vec<NonZeroUsize>,
    /// Threads that call at once, on one context [default: 1]
    #[arg(long, value_delimiter = ',')]
    pub callers: Vec<NonZeroUsize>,
    /// Milliseconds of sleep before each call [default: 0]
    #[arg(long, value_name = "MS", value_delimiter = ',', allow_negative_numbers = true)]
    pub pause: Vec<f64>,
    /// Who else wants the cores [default: none]
    #[arg(long, alias = "neighbor", value_delimiter = ',', ignore_case = true)]
    pub neighbour: Vec<Neighbour>,
    /// Whether the calls repeat one shape [default: fixed]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub dims: Vec<Dims>,
    /// Where each tensor starts, for every contender [default: malloc]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub buffers: Vec<Buffers>,
}

impl Settings {
    /// The name of each flag, which is that of its column too.
    pub fn names() -> impl Iterator<Item = &'static str> {
        static FLAGS: LazyLock<Command> =
            LazyLock::new(|| Settings::augment_args(Command::new("")));
        FLAGS.get_arguments().filter_map(Arg::get_long)
    }

    /// Whether there are values for one of [`Case::settings_of_some_passes`].
    pub fn has_flag_for(&self, setting: &str) -> bool {
        match setting.split_once('=') {
            Some(("fused", _)) => !self.fused.is_empty(),
            Some(("attention", _)) => !self.attention.is_empty(),
            _ => !self.weights.is_empty(),
        }
    }

    /// `base` with every combination of the values, taken from `overrides` where that has any.
    pub fn expand(&self, overrides: &Self, base: Case) -> Result<Vec<Case>> {
        let mut cases = vec![base];
        macro_rules! multiply {
            ($($setting:ident => $field:ident),*) => {$(
                let lists = [&overrides.$setting, &self.$setting];
                if let Some(values) = lists.into_iter().find(|values| !values.is_empty()) {
                    let variants = |case| {
                        values.iter().map(move |&value| Case { $field: value.into(), ..Case::clone(case) })
                    };
                    cases = cases.iter().flat_map(variants).collect();
                }
            )*};
        }
        multiply!(
            passes => pass, element => element, format => format, to_element => to_element,
            to_format => to_format, zero_points => zero_points, request => request, mask => mask,
            attention => attention, temperature => temperature, fused => fused, weights => weights,
            weight_element => weight_element, weight_format => weight_format,
            cache => cache, values => values,
            backend => backend, threads => threads, callers => callers, pause => pause,
            neighbour => neighbour, dims => dims_of_calls, buffers => buffers
        );
        cases.iter().try_for_each(Case::validate)?;
        Ok(cases)
    }
}
