//! benchdnn's batch files: options that stay in force, problems, and the files that they include.

mod driver;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use regex_lite::Regex;

use super::Found;
use super::descriptor::{self, Descriptor};
use crate::settings::Settings;
use crate::suite::{self, Suite};
pub use driver::Driver;
use words::{Word, words};

/// Lists multiply, and so do includes: a few short files could ask for more than memory holds.
const MAX_CASES: usize = 100_000;

/// A word counts each time that it is read, and for each case that repeats it.
const MAX_CHARACTERS: usize = 50_000_000;
const MAX_INCLUDES: usize = 10_000;
const MAX_DEPTH: usize = 64;
const MAX_OPTIONS: usize = 64;

/// The list of values of each option that is in force.
type Options = BTreeMap<String, Rc<[String]>>;

/// A problem, before its options' lists are multiplied out.
struct Problem {
    place: String,
    text: String,
    driver: Driver,
    options: Rc<Options>,
}

#[derive(Default)]
struct Reader {
    driver: Option<Driver>,
    options: Rc<Options>,
    /// Only the problems that it matches are kept.
    pattern: Option<Regex>,
    patterns: HashMap<String, Regex>,
    problems: Vec<Problem>,
    cases: usize,
    characters: usize,
    includes: usize,
    /// The files that are being read, from the outermost.
    open: Vec<PathBuf>,
    files: HashMap<PathBuf, Rc<[Word]>>,
}

/// Whether the first word is an option or a problem.
pub fn is_batch(text: &str) -> bool {
    words(text).first().is_some_and(|word| word.text.starts_with("--") || check(&word.text).is_ok())
}

/// Without a `path`, the text can include no file.
pub fn read(
    name: &str,
    text: &str,
    path: Option<&Path>,
    driver: Option<Driver>,
    overrides: &Settings,
) -> Result<Suite> {
    let real_path = path.and_then(|path| path.canonicalize().ok());
    let driver = driver.or_else(|| Driver::named_by(real_path.as_ref()?));
    let mut reader = Reader { driver, open: Vec::from_iter(real_path), ..Reader::default() };
    reader.walk(&words(text), path)?;
    ensure!(!reader.problems.is_empty(), "the batch file has no problem");

    let mut seen = HashSet::new();
    let calls = reader.problems.iter().flat_map(Problem::calls);
    let suite = super::suite(name, calls.filter(|call| seen.insert(call.text.clone())), overrides);
    Ok(Suite { includes: reader.files.into_keys().collect(), ..suite })
}

/// Refuses a word that is neither dims nor a descriptor.
fn check(word: &str) -> Result<()> {
    let (problem, _) = descriptor::split_name(word);
    match descriptor::is_descriptor(problem) {
        true => problem.parse::<Descriptor>().map(drop),
        false => descriptor::dims(problem).map(drop),
    }
}

impl Reader {
    fn walk(&mut self, words: &[Word], path: Option<&Path>) -> Result<()> {
        for Word { line, text } in words {
            self.count_characters(text.len())?;
            let taken = match text.strip_prefix('-') {
                Some(option) => self.take_option(option.trim_start_matches('-'), path),
                None => self.take_problem(text, *line, path),
            };
            taken.with_context(|| format!("line {line}"))?;
        }
        Ok(())
    }

    fn count_characters(&mut self, count: usize) -> Result<()> {
        self.characters = self.characters.saturating_add(count);
        ensure!(
            self.characters <= MAX_CHARACTERS,
            "the batch file expands into more than {MAX_CHARACTERS} characters"
        );
        Ok(())
    }

    fn take_option(&mut self, option: &str, path: Option<&Path>) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let (name, value) =
            (name.to_lowercase().replace('_', "-"), value.trim_matches(['"', '\'']));
        if name == "batch" {
            let folder = path.and_then(Path::parent).context("only a file can include another")?;
            return self.include(&folder.join(value)).with_context(|| format!("--batch={value}"));
        }
        let driver = Driver::named(&name);
        if name == "reset" || driver.is_some() {
            (self.driver, self.options, self.pattern) =
                (driver.or(self.driver), Rc::default(), None);
        } else if name == "match" {
            if !self.patterns.contains_key(value) {
                self.patterns.insert(value.to_owned(), Regex::new(value).context("--match")?);
            }
            self.pattern = self.patterns.get(value).cloned();
        } else if !driver::steers_benchdnn(&name) {
            self.driver()?.expect_option(&name)?;
            let values = value.split(',').map(str::to_owned).collect();
            Rc::make_mut(&mut self.options).insert(name, values);
            ensure!(
                self.options.len() <= MAX_OPTIONS,
                "more than {MAX_OPTIONS} options are in force"
            );
        }
        Ok(())
    }

    fn take_problem(&mut self, text: &str, line: usize, path: Option<&Path>) -> Result<()> {
        let driver = self.driver()?;
        if driver.is_bound() {
            check(text)?;
        }
        if self.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(text)) {
            return Ok(());
        }
        let count = self.options.values().fold(1, |count, list| list.len().saturating_mul(count));
        self.cases = self.cases.saturating_add(count);
        ensure!(self.cases <= MAX_CASES, "the batch file expands into more than {MAX_CASES} cases");
        let longest = |list: &[String]| list.iter().map(String::len).max().unwrap_or(0);
        let options: usize =
            self.options.iter().map(|(name, list)| name.len() + longest(list)).sum();
        self.count_characters(count.saturating_mul(options + text.len()))?;
        let place = match path.and_then(Path::file_name).filter(|_| self.open.len() > 1) {
            Some(file) => format!("{}, line {line}", file.display()),
            None => format!("line {line}"),
        };
        let (text, options) = (text.to_owned(), Rc::clone(&self.options));
        self.problems.push(Problem { place, text, driver, options });
        Ok(())
    }

    fn driver(&self) -> Result<Driver> {
        self.driver.context(
            "neither the file, its name nor its folder names benchdnn's driver: give it, as in \
             --driver conv",
        )
    }

    fn include(&mut self, path: &Path) -> Result<()> {
        let real_path =
            path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!self.open.contains(&real_path), "the file includes itself");
        ensure!(self.open.len() < MAX_DEPTH, "includes are nested more than {MAX_DEPTH} deep");
        if !self.files.contains_key(&real_path) {
            ensure!(real_path.is_file(), "it is not a regular file");
            let words = words(&suite::decode(&fs::read(&real_path)?));
            self.files.insert(real_path.clone(), words.into());
        }
        let words = Rc::clone(&self.files[&real_path]);
        self.includes += 1;
        ensure!(self.includes <= MAX_INCLUDES, "files are included more than {MAX_INCLUDES} times");
        self.open.push(real_path);
        self.walk(&words, Some(path))?;
        self.open.pop();
        Ok(())
    }
}

impl Problem {
    /// One for each way to choose a value from each list.
    fn calls(&self) -> impl Iterator<Item = Found> {
        let count = self.options.values().map(|list| list.len()).product();
        (0..count).map(move |mut number: usize| {
            let mut chosen = BTreeMap::new();
            for (name, list) in self.options.iter().rev() {
                // An empty value stands for the default.
                let value = list[number % list.len()].as_str();
                chosen.extend((!value.is_empty()).then_some((name.as_str(), value)));
                number /= list.len();
            }
            let options = chosen.iter().map(|(name, value)| format!(" --{name}={value}"));
            let (problem, name) = descriptor::split_name(&self.text);
            Found {
                place: self.place.clone(),
                text: format!("--{}{} {}", self.driver, String::from_iter(options), self.text),
                name: name.map(str::to_owned),
                call: self.driver.call(&chosen, problem),
                logged: None,
            }
        })
    }
}
