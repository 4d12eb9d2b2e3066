//! Files that are written whole or not at all.

use std::fs;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use tempfile::NamedTempFile;

pub struct Destination(PathBuf);

impl Destination {
    /// Finds out before a long run that its results can be kept, and adds the path to those `in_use`.
    pub fn reserve(path: &Path, in_use: &mut Vec<PathBuf>) -> Result<Self> {
        let mut reserve = || {
            let destination = Self(resolve(path)?);
            ensure!(!in_use.contains(&destination.0), "this run already reads or writes that file");
            ensure!(destination.0.is_file() || !destination.0.exists(), "it is not a regular file");
            destination.draft()?;
            in_use.push(destination.0.clone());
            Ok(destination)
        };
        reserve().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(&self, contents: &str) -> Result<()> {
        let write = || -> Result<()> {
            let mut draft = self.draft()?;
            draft.write_all(contents.as_bytes())?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.0).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.0.parent().context("it has no folder")?;
        // The draft gets the permissions of any new file, not the narrow ones of a temporary file.
        Ok(tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?)
    }
}

/// The one spelling of a path whose file may not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    if path.exists() {
        return Ok(fs::canonicalize(path)?);
    }
    let path = path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).context("it names no file")?;
    Ok(fs::canonicalize(folder)?.join(name))
}
