//! The cases of a run, from a table, a log of oneDNN's or a batch file of benchdnn's.

mod built_in;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use onednn_timing::logs::{Logged, Omitted, Tally};

use crate::case::Case;
use crate::import::batch::{self, Driver};
use crate::import::verbose;
use crate::settings::Settings;
pub use built_in::BUILT_IN;
pub use table::columns;

#[derive(Default)]
pub struct Suite {
    pub groups: Vec<Group>,
    /// The calls that make no case.
    pub omitted: Vec<Omitted>,
    /// All the calls of each log, by its name.
    pub logs: BTreeMap<String, Tally>,
    /// The files that its batch files include.
    pub includes: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// Cases that are timed in alternating rounds, and compared with the first.
pub type Group = Vec<Entry>;

pub struct Entry {
    pub case: Case,
    pub origin: Origin,
}

/// What a suite says of a case, beside what is run.
#[derive(Clone, Default)]
pub struct Origin {
    pub group: Option<String>,
    pub note: Option<String>,
    /// How the case differs from the calls that it stands for.
    pub differences: BTreeSet<String>,
    pub logged: Option<Logged>,
    /// Whether the case was written for oneDNN, and so for a machine that may have more memory.
    pub is_imported: bool,
}

/// How files are read.
#[derive(Default)]
pub struct Reading {
    /// These take the place of the files' own settings.
    pub overrides: Settings,
    /// That of a batch file which names none.
    pub driver: Option<Driver>,
}

/// The bytes of a file are UTF-8, or UTF-16 with its mark.
pub fn decode(file: &[u8]) -> String {
    encoding_rs::UTF_8.decode(file).0.replace("\r\n", "\n").replace('\r', "\n")
}

impl Reading {
    /// The suite that runs when none is named, whatever files there are.
    pub fn standard(&self) -> Result<Suite> {
        self.parse(BUILT_IN[0].name, BUILT_IN[0].text.as_bytes(), None).context("suite standard")
    }

    /// Reads a file, or else the built-in suite of that name, so that no new name hides a user's file.
    pub fn load(&self, source: &Path) -> Result<Suite> {
        let name = source.display().to_string();
        let read = || match BUILT_IN.iter().find(|suite| suite.name == name && !source.is_file()) {
            Some(suite) => self.parse(&name, suite.text.as_bytes(), None),
            None => {
                let names = Vec::from_iter(BUILT_IN.iter().map(|suite| suite.name)).join(", ");
                let file =
                    fs::read(source).with_context(|| format!("not {names} or a readable file"))?;
                self.parse(&name, &file, Some(source))
            }
        };
        read().with_context(|| format!("suite {name}"))
    }

    /// Tells the kind of a file by what it holds. Without a `path`, a batch file can include no other.
    pub fn parse(&self, name: &str, file: &[u8], path: Option<&Path>) -> Result<Suite> {
        let (text, overrides) = (decode(file), &self.overrides);
        // A table's note may quote a line of a log, but not at the start of its own.
        if !verbose::starts_a_line(&text)
            && let Some(table) = table::Table::find(&text)
        {
            return table.read(name, overrides);
        }
        if verbose::is_anywhere_in(&text)
            && (verbose::starts_a_line(&text) || !batch::is_batch(&text))
        {
            return verbose::read(name, &text, overrides);
        }
        if batch::is_batch(&text) {
            return batch::read(name, &text, path, self.driver, overrides);
        }
        bail!(
            "no header names the columns op and shape, between tabs, commas or semicolons; nor has \
             it a line of ONEDNN_VERBOSE's, or start with an option or a problem of benchdnn's"
        )
    }
}

impl Suite {
    pub fn cases(&self) -> impl Iterator<Item = &Case> + Clone {
        self.groups.iter().flatten().map(|entry| &entry.case)
    }

    /// Sorts labelled cases into new groups: one for each label and pass, with no case twice.
    pub fn add_groups<L: Hash + Eq>(&mut self, entries: impl IntoIterator<Item = (L, Entry)>) {
        let (mut index_of, mut seen) = (HashMap::new(), HashSet::new());
        for (label, entry) in entries {
            let index = *index_of.entry((label, entry.case.pass)).or_insert_with(|| {
                self.groups.push(Group::new());
                self.groups.len() - 1
            });
            if seen.insert((index, entry.case.to_string())) {
                self.groups[index].push(entry);
            }
        }
    }

    pub fn append(&mut self, other: Self) {
        self.groups.extend(other.groups);
        self.omitted.extend(other.omitted);
        self.includes.extend(other.includes);
        self.warnings.extend(other.warnings);
        for (name, tally) in other.logs {
            *self.logs.entry(name).or_default() += tally;
        }
    }
}

/// The settings that some of these cases name, and that none of them has a use for.
pub fn ignored_by_all<'a>(cases: impl Iterator<Item = &'a Case>) -> Vec<&'static str> {
    let mut is_used = BTreeMap::new();
    for (setting, uses_it) in cases.flat_map(Case::settings_of_some_passes) {
        *is_used.entry(setting).or_default() |= uses_it;
    }
    is_used
        .into_iter()
        .filter_map(|(setting, is_used): (_, bool)| (!is_used).then_some(setting))
        .collect()
}
