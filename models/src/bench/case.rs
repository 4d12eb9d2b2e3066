//! What is timed, as the name of a case gives it. `python/peer.py` reads the same names.

use std::num::NonZeroU16;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::precision::Precision::{self, Bf16, F32, Int4, Int8};

pub const FORMS: &str = "resnet-[bf16-|int8-]IMAGES, minilm-[bf16-|int8-]SENTENCESxTOKENS, \
                         smollm2-[bf16-|int8-|int4-](prompt|decode)-TOKENS or inception-64";

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub work: Work,
    pub precision: Precision,
}

#[derive(Clone, Copy)]
pub enum Work {
    Classifying {
        images: usize,
    },
    Embedding {
        sentences: usize,
        len: usize,
    },
    /// SmolLM2 reads the last `new` tokens of a text of `len`, and chooses the next.
    Generating {
        len: usize,
        new: usize,
    },
    Training,
    /// A product of matrices, which tells how fast the machine is at the moment.
    Yardstick,
}

impl Case {
    fn parse(name: &str) -> Option<Self> {
        let words = Vec::from_iter(name.split('-'));
        let (precision, rest) = match &words[1..] {
            ["bf16", rest @ ..] => (Bf16, rest),
            ["int8", rest @ ..] => (Int8, rest),
            ["int4", rest @ ..] => (Int4, rest),
            rest => (F32, rest),
        };
        let count = |word: &str| Some(usize::from(word.parse::<NonZeroU16>().ok()?.get()));
        let work = match (words[0], precision, rest) {
            ("resnet", F32 | Bf16 | Int8, [images]) => Work::Classifying { images: count(images)? },
            ("minilm", F32 | Bf16 | Int8, [size]) => {
                let (sentences, len) = size.split_once('x')?;
                Work::Embedding { sentences: count(sentences)?, len: count(len)? }
            }
            ("smollm2", _, ["prompt", len]) => {
                Work::Generating { len: count(len)?, new: count(len)? }
            }
            ("smollm2", _, ["decode", len]) => Work::Generating { len: count(len)?, new: 1 },
            ("inception", F32, ["64"]) => Work::Training,
            ("yardstick", F32, []) => Work::Yardstick,
            _ => return None,
        };
        Some(Self { name: name.to_owned(), work, precision })
    }

    /// The peers that have the case's precision.
    pub fn peers(&self) -> &'static [&'static str] {
        match (self.work, self.precision) {
            (Work::Yardstick, _) => &[],
            (Work::Generating { .. }, _) => &["llama.cpp", "llama.cpp-flash-attention"],
            (Work::Training, _) => &["pytorch", "pytorch-channels-last"],
            (_, Int8 | Int4) => &["onnxruntime", "openvino", "openvino-with-bf16"],
            (Work::Embedding { .. }, F32) => &["pytorch", "onnxruntime", "openvino"],
            (Work::Embedding { .. }, Bf16) => &["pytorch", "openvino"],
            (Work::Classifying { .. }, F32) => {
                &["pytorch", "pytorch-channels-last", "onnxruntime", "openvino"]
            }
            (Work::Classifying { .. }, Bf16) => &["pytorch", "pytorch-channels-last", "openvino"],
        }
    }

    /// Whether a step can be no faster than a read of the weights.
    pub fn is_bound_by_memory(&self) -> bool {
        matches!(self.work, Work::Generating { new: 1, .. })
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::parse(name).with_context(|| format!("a case is {FORMS}"))
    }
}
