//! The table that a ResNet needs in int8, which `calibrate` prints.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::weights::Weights;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scales {
    pub weights_crc32: u32,
    pub colours: Colours,
    /// For each convolution, the size at which its output is clipped.
    pub limits: BTreeMap<String, f32>,
}

/// What the preprocessor makes of the darkest and of the lightest pixel.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Colours {
    pub black: [f32; 3],
    pub white: [f32; 3],
}

impl Scales {
    /// The table of the published ResNet-50.
    pub fn published() -> Result<Self> {
        Self::parse(include_bytes!("resnet-50.json"))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("cannot use {} as a table of scales", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let scales: Self = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)?;
        for (name, limit) in &scales.limits {
            ensure!(
                limit.is_normal() && *limit > 0.0,
                "the limit of {name} is {limit}, not above 0"
            );
        }
        Ok(scales)
    }

    pub fn check_fit(&self, weights: &Weights, colours: Colours) -> Result<()> {
        let (own, found) = (self.weights_crc32, weights.crc32()?);
        ensure!(
            own == found,
            "it was made for other weights: its weights_crc32 is {own}, not {found}"
        );
        ensure!(
            self.colours == colours,
            "it was made for images that are normalised in another way"
        );
        Ok(())
    }

    pub(super) fn limit(&self, name: &str) -> Result<f32> {
        self.limits.get(name).copied().with_context(|| format!("the table has no limit for {name}"))
    }
}
