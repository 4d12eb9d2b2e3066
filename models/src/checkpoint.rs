//! A model's files, from the Hugging Face hub or from a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::hub;
use crate::settings::Settings;
use crate::weights::Weights;

const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

pub enum Checkpoint {
    Hub(Published),
    Folder(PathBuf),
}

/// A model on the hub.
pub struct Published {
    pub name: &'static str,
    /// The files that it has among those that a model may lack. The hub is not asked which these
    /// are, because a file that a mirror or a cache has lost would then change the results.
    pub optional_files: &'static [&'static str],
}

impl Checkpoint {
    pub fn has(&self, optional_file: &str) -> bool {
        match self {
            // A broken link counts, so that reading it gives an error.
            Self::Folder(folder) => folder.join(optional_file).symlink_metadata().is_ok(),
            Self::Hub(model) => model.optional_files.contains(&optional_file),
        }
    }

    /// Parses a JSON file, and gives it to `interpret`, whose errors get the file's name.
    pub fn json<J: DeserializeOwned, T>(
        &self,
        file: &str,
        interpret: impl Fn(J) -> Result<T>,
    ) -> Result<T> {
        self.open(file, |path| {
            let parsed = serde_json::from_slice(&fs::read(path)?);
            interpret(parsed.context("it is cut short, or is not the JSON that is expected")?)
        })
    }

    /// As `json`, but a file that the model lacks counts as one with no settings.
    pub fn optional_settings<T>(
        &self,
        file: &str,
        interpret: impl Fn(Settings) -> Result<T>,
    ) -> Result<T> {
        if self.has(file) { self.json(file, interpret) } else { interpret(Settings::default()) }
    }

    pub fn text(&self, file: &str) -> Result<String> {
        self.open(file, |path| Ok(fs::read_to_string(path)?))
    }

    /// The tokenizer, after `adjust` has checked or changed it.
    pub fn tokenizer(&self, adjust: impl Fn(&mut Tokenizer) -> Result<()>) -> Result<Tokenizer> {
        // The file passes through a `Value`, since the tokenizer's own parser panics on some cut files.
        self.json("tokenizer.json", |file: Value| {
            let mut tokenizer = serde_json::from_value(file).context("it is not a tokenizer")?;
            adjust(&mut tokenizer)?;
            Ok(tokenizer)
        })
    }

    /// The weights of one file, or else of the shards that an index names.
    pub fn weights(&self) -> Result<Weights> {
        if self.has(WEIGHTS) || !self.has(SHARD_INDEX) {
            return self.open(WEIGHTS, Weights::open);
        }
        let shards = self.json(SHARD_INDEX, |mut index: Settings| {
            let shard_of_tensor: BTreeMap<String, String> = index.take_needed("weight_map")?;
            Ok(BTreeSet::from_iter(shard_of_tensor.into_values()))
        })?;
        shards.iter().map(|shard| self.open(shard, Weights::open)).collect()
    }

    fn open<T>(&self, file: &str, open: impl Fn(&Path) -> Result<T>) -> Result<T> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(file);
                open(&path).with_context(|| format!("cannot use {}", path.display()))
            }
            Self::Hub(Published { name, .. }) => hub::fetch(name, file, open).with_context(|| {
                format!("cannot download {file} of {name} (`--weights` takes a folder instead)")
            }),
        }
    }
}
