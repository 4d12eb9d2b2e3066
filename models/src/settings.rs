//! One JSON file of a model's settings. Every error names the setting.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A setting is removed when it is looked at, so that `finish` can tell which ones were not.
#[derive(Default, Deserialize)]
pub struct Settings(Map<String, Value>);

impl Settings {
    /// The setting, if the file has it. A null is an error unless `T` is an `Option`.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let parse =
            |value| T::deserialize(&value).with_context(|| format!("its {name} is {value}"));
        self.0.remove(name).map(parse).transpose()
    }

    pub fn take_or<T: DeserializeOwned>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.take(name)?.unwrap_or(default))
    }

    pub fn take_needed<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.with_context(|| format!("it has no {name}"))
    }

    /// A number above 0. Without a default, the file must have it.
    pub fn take_positive(&mut self, name: &str, default: Option<f64>) -> Result<f64> {
        let number = match default {
            Some(default) => self.take_or(name, default)?,
            None => self.take_needed(name)?,
        };
        ensure!(number > 0.0, "its {name} is {number}, and must be more than 0");
        Ok(number)
    }

    /// As `require`, but 1 equals 1.0, and a null counts as left out.
    pub fn require_number(&mut self, name: &str, supported: f64) -> Result<()> {
        let found = self.take_or(name, None)?.unwrap_or(supported);
        ensure!(found == supported, "its {name} is {found}, and only {supported} is supported");
        Ok(())
    }

    /// Refuses any other value than the one that the code has. The file may leave the setting out.
    pub fn require(&mut self, name: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        let found = self.take_or(name, supported.clone())?;
        ensure!(found == supported, "its {name} is {found}, and only {supported} is supported");
        Ok(())
    }

    /// Refuses features that the code lacks, unless they are null, false or empty.
    pub fn require_off(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            match self.take_or(name, Value::Null)? {
                Value::Null | Value::Bool(false) => {}
                Value::Array(items) if items.is_empty() => {}
                Value::Object(items) if items.is_empty() => {}
                found => bail!("its {name} is {found}, which is not supported"),
            }
        }
        Ok(())
    }

    /// Refuses every setting that nothing has looked at, except those known not to change a result.
    pub fn finish(mut self, without_effect: &[&str]) -> Result<()> {
        self.0.retain(|name, _| !without_effect.contains(&name.as_str()));
        match self.0.iter().next() {
            Some((name, found)) => {
                bail!("its {name} is {found}, and that setting is not supported")
            }
            None => Ok(()),
        }
    }

    /// The remaining settings, as a struct that takes the ones it has fields for.
    pub fn into_struct<T: DeserializeOwned>(self) -> Result<T> {
        Ok(T::deserialize(Value::Object(self.0))?)
    }
}
