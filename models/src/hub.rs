//! Downloads from the Hugging Face hub. `HF_HOME` and `HF_ENDPOINT` apply.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;
use hf_hub::Cache;
use hf_hub::api::sync::ApiBuilder;
use indicatif::{ProgressBar, ProgressStyle};

/// Takes the file from the hub's cache, which Python's clients fill too, or else downloads it once.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    let cache = Cache::from_env();
    let folder = cache.path().with_file_name("assets").join("onednn-models").join(model);
    let path = cache.model(model.to_owned()).get(file).unwrap_or(folder.join(file));
    if path.is_file() {
        return Ok(path);
    }
    // Not by `hf_hub`, which needs headers that a mirror drops from its answer to a range request.
    let response =
        ureq::get(&ApiBuilder::from_env().build()?.model(model.to_owned()).url(file)).call()?;
    let size = response.header("content-length").and_then(|size| size.parse().ok());
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(style);
    eprintln!("downloading {file} of {model} to {}", folder.display());

    fs::create_dir_all(&folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
    io::copy(&mut bar.wrap_read(response.into_reader()), &mut partial)?;
    bar.finish_and_clear();
    partial.persist(&path)?;
    Ok(path)
}
