//! Prepares a photo as transformers' `ConvNextImageProcessor` does, which is ResNet's.

use std::iter::zip;

use anyhow::{Result, bail, ensure};
use image::RgbImage;
use onednn::{Format, Layout};
use serde::Deserialize;
use serde_json::json;

use super::resample::Filter;
use crate::checkpoint::Checkpoint;
use crate::resnet::Colours;
use crate::settings::Settings;

const FILE: &str = "preprocessor_config.json";

/// From this size on the processor crops nothing, and squeezes the whole photo into the square.
const SQUEEZING_SIDE: u32 = 384;

/// This bounds the memory that a damaged file can ask for.
const LARGEST_SIDE: u32 = 4096;

pub struct Preprocessor {
    /// The side of the square that the model gets.
    side: u32,
    /// The photo's short side before its middle is cropped, or none if the photo is squeezed.
    scaled_side: Option<u32>,
    filter: Filter,
    rescale_factor: f64,
    means: [f32; 3],
    deviations: [f32; 3],
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "only a number or a shortest_edge is supported")]
enum Size {
    Plain(u32),
    Named { shortest_edge: u32 },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it should be one number or three")]
enum PerChannel {
    Same(f32),
    Each([f32; 3]),
}

impl Preprocessor {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        if checkpoint.has(FILE) {
            return checkpoint.json(FILE, Self::from_settings);
        }
        eprintln!("note: the model has no {FILE}, so images are prepared as for ResNet-50");
        let (means, deviations) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        let usual = json!({"size": 224, "image_mean": means, "image_std": deviations});
        Self::from_settings(Settings::deserialize(usual)?)
    }

    /// A setting that the file leaves out has the processor's default.
    fn from_settings(mut settings: Settings) -> Result<Self> {
        for name in ["image_processor_type", "feature_extractor_type"] {
            let class = settings.take_or(name, "ConvNext".to_owned())?;
            ensure!(class.starts_with("ConvNext"), "its {name} is {class}, and not ConvNext's");
        }
        settings.require("do_resize", true)?;
        settings.require("data_format", "channels_first")?;
        settings.require_off(&[
            "default_to_square",
            "do_center_crop",
            "do_pad",
            "input_data_format",
        ])?;

        let (Size::Plain(side) | Size::Named { shortest_edge: side }) =
            settings.take_or("size", Size::Plain(SQUEEZING_SIDE))?;
        ensure!((1..=LARGEST_SIDE).contains(&side), "its size is {side}, not 1 to {LARGEST_SIDE}");
        let crop_pct: f64 = settings.take_or("crop_pct", None)?.unwrap_or(0.875);
        let scaled_side = (side < SQUEEZING_SIDE).then(|| (f64::from(side) / crop_pct) as u32);
        ensure!(
            scaled_side.is_none() || (crop_pct > 0.0 && crop_pct <= 1.0),
            "its crop_pct is {crop_pct}, not above 0 and at most 1"
        );
        let filter = match settings.take_or("resample", 3)? {
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => bail!("its resample is {other}, not 1 (Lanczos), 2 (bilinear) or 3 (bicubic)"),
        };

        let factor = settings.take_or("rescale_factor", 1.0 / 255.0)?;
        let rescale_factor = if settings.take_or("do_rescale", true)? { factor } else { 1.0 };
        let (means, deviations) = if settings.take_or("do_normalize", true)? {
            (per_channel(&mut settings, "image_mean")?, per_channel(&mut settings, "image_std")?)
        } else {
            ([0.0; 3], [1.0; 3])
        };
        ensure!(!deviations.contains(&0.0), "its image_std has a 0");
        // These belong to steps that are off, or say how Python holds a photo, which is always RGB here.
        settings.finish(&[
            "_valid_processor_keys",
            "crop_size",
            "device",
            "disable_grouping",
            "do_convert_rgb",
            "image_mean",
            "image_std",
            "pad_size",
            "processor_class",
            "return_tensors",
        ])?;
        Ok(Self { side, scaled_side, filter, rescale_factor, means, deviations })
    }

    /// The normalised square, with its channels last.
    pub fn apply(&self, photo: &RgbImage) -> Vec<f32> {
        let sides = [photo.width(), photo.height()].map(u64::from);
        let scaled = self.scaled_side.map_or([self.side.into(); 2], |scaled_side| {
            sides.map(|side| side * u64::from(scaled_side) / sides[0].min(sides[1]))
        });
        let square = self.filter.scale_and_crop(photo, scaled, self.side);
        let channels = (0..3).cycle();
        Vec::from_iter(
            zip(square.into_raw(), channels).map(|(value, at)| self.normalise(value, at)),
        )
    }

    /// The layout of so many results of `apply`, one after another.
    pub fn layout(&self, count: usize) -> onednn::Result<Layout> {
        let side = self.side as usize;
        Layout::new(&[count, 3, side, side], Format::ChannelsLast)
    }

    pub fn colours(&self) -> Colours {
        let grey = |value| [0, 1, 2].map(|channel| self.normalise(value, channel));
        Colours { black: grey(0), white: grey(255) }
    }

    fn normalise(&self, value: u8, channel: usize) -> f32 {
        let rescaled = (f64::from(value) * self.rescale_factor) as f32;
        (rescaled - self.means[channel]) / self.deviations[channel]
    }
}

fn per_channel(settings: &mut Settings, name: &str) -> Result<[f32; 3]> {
    Ok(match settings.take_or(name, PerChannel::Same(0.5))? {
        PerChannel::Same(value) => [value; 3],
        PerChannel::Each(values) => values,
    })
}
