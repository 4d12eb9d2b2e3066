//! Suite files: tables of cases, as typed or as a spreadsheet saves them.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use csv::{ReaderBuilder, StringRecord};

use crate::case::Case;
use crate::choices::{Op, Pass};
use crate::layer::Window;
use crate::settings::Settings;

/// Cases that are timed in alternating rounds, and compared with the first.
pub type Group = Vec<Case>;

/// The first is the default.
const BUILT_IN: &[(&str, &str)] = embed!("../suites/", ".tsv":
    "standard", "relative", "awkward", "smooth", "extras", "transformer", "situations",
    "layers", "layers-plain", "layers-memory", "layers-awkward", "attention", "tokens", "few-rows"
);

/// Lists multiply, so a short row could ask for more cases than memory holds.
const MAX_CASES_IN_ROW: usize = 1_000;

/// The suite that runs when none is named, whatever files there are.
pub fn standard(overrides: &Settings) -> Result<Vec<Group>> {
    parse(BUILT_IN[0].1.as_bytes(), overrides).context("suite standard")
}

/// Reads a file, or else the built-in suite of that name, so that no new name hides a user's file.
pub fn load(source: &Path, overrides: &Settings) -> Result<Vec<Group>> {
    let built_in = BUILT_IN.iter().find(|(name, _)| source.as_os_str() == *name);
    let read = || match built_in.filter(|_| !source.is_file()) {
        Some((_, text)) => parse(text.as_bytes(), overrides),
        None => {
            let names = Vec::from_iter(BUILT_IN.iter().map(|&(name, _)| name)).join(", ");
            let bytes =
                fs::read(source).with_context(|| format!("not {names} or a readable file"))?;
            parse(&bytes, overrides)
        }
    };
    read().with_context(|| format!("suite {}", source.display()))
}

/// Sorts labelled cases into groups: one for each label and pass.
pub fn group<L: PartialEq>(cases: impl IntoIterator<Item = (L, Case)>) -> Vec<Group> {
    let mut groups: Vec<((L, Pass), Group)> = Vec::new();
    for (label, case) in cases {
        let key = (label, case.pass);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) if group.contains(&case) => {}
            Some((_, group)) => group.push(case),
            None => groups.push((key, vec![case])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

#[derive(Clone, PartialEq)]
enum Label {
    Named(String),
    Line(usize),
}

/// Reads the bytes of a file: UTF-8, or UTF-16 with its mark.
pub fn parse(file: &[u8], overrides: &Settings) -> Result<Vec<Group>> {
    let text = encoding_rs::UTF_8.decode(file).0.replace("\r\n", "\n").replace('\r', "\n");
    let (header, rows) = [b'\t', b',', b';']
        .into_iter()
        .find_map(|delimiter| {
            // Whatever stands above the header is a title.
            let mut rows = records(&text, delimiter);
            let header = rows.by_ref().map(|(_, cells)| column_names(&cells)).find(|names| {
                ["op", "shape"].iter().all(|needed| names.iter().any(|name| name == needed))
            })?;
            Some((header, rows))
        })
        .context("no header names the columns op and shape, between tabs, commas or semicolons")?;
    let lists = Vec::from_iter(Settings::names());
    let columns =
        [&["op", "shape", "axis"][..], &Window::COLUMNS, &lists, &["group", "note"]].concat();
    for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        ensure!(
            columns.contains(&name.as_str()),
            "unknown column {name:?}: expected {}",
            columns.join(", ")
        );
        ensure!(name == "note" || !header[..index].contains(name), "two columns are named {name}");
    }

    let mut cases = Vec::new();
    for (line, cells) in rows {
        let row = Row { header: &header, cells };
        let label = match row.cell("group") {
            "" => Label::Line(line),
            name => Label::Named(name.to_lowercase()),
        };
        let expanded = row.cases(overrides).with_context(|| format!("line {line}"))?;
        cases.extend(expanded.into_iter().map(|case| (label.clone(), case)));
    }
    ensure!(!cases.is_empty(), "there is no case below the header");
    Ok(group(cases))
}

/// The rows that are neither empty nor comments, each with its line number.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Reading rows of any length from a `str` cannot fail.
    let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
    rows.filter_map(move |cells| {
        let first = cells.iter().find(|cell| !cell.is_empty())?;
        let is_comment = first.starts_with('#');
        // The reader's position lies before the blank lines that it skipped.
        let start = cells.position()?;
        let blank =
            text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
        (!is_comment).then_some((start.line() as usize + blank.count(), cells))
    })
}

fn column_names(cells: &StringRecord) -> Vec<String> {
    let name = |cell: &str| match letters(cell).as_str() {
        "pass" => "passes".to_owned(),
        "neighbor" => "neighbour".to_owned(),
        "totype" => "to-type".to_owned(),
        "toformat" => "to-format".to_owned(),
        "weighttype" => "weight-type".to_owned(),
        "standsfor" | "notes" | "comment" | "comments" | "remarks" | "description" => {
            "note".to_owned()
        }
        other => other.to_owned(),
    };
    cells.iter().map(name).collect()
}

/// What is left of a word when case, spaces, hyphens and underscores do not count.
fn letters(word: &str) -> String {
    word.to_lowercase().replace(|c: char| c.is_whitespace() || "-_".contains(c), "")
}

struct Row<'a> {
    header: &'a [String],
    cells: StringRecord,
}

impl Row<'_> {
    fn cases(&self, overrides: &Settings) -> Result<Vec<Case>> {
        let is_named = |index: usize| self.header.get(index).is_some_and(|name| !name.is_empty());
        if let Some((_, cell)) =
            self.cells.iter().enumerate().find(|(i, cell)| !cell.is_empty() && !is_named(*i))
        {
            bail!("{cell:?} is in a column with no name; quote a cell that holds the delimiter");
        }
        let op: Op = choice(self.cell("op")).context("op")?;
        let axis = match self.cell("axis") {
            "" => -1,
            cell => integer(cell).context("axis")?,
        };
        let lengths = Settings::names().map(|column| self.words(column).count().max(1));
        ensure!(
            lengths.fold(1, usize::saturating_mul) <= MAX_CASES_IN_ROW,
            "the lists multiply into more than {MAX_CASES_IN_ROW} cases"
        );
        let settings = Settings {
            passes: self.list("passes", choice)?,
            element: self.list("type", choice)?,
            format: self.list("format", choice)?,
            to_element: self.list("to-type", choice)?,
            to_format: self.list("to-format", choice)?,
            request: self.list("request", choice)?,
            mask: self.list("mask", choice)?,
            attention: self.list("attention", str::parse)?,
            temperature: self.fractions("temperature")?,
            fused: self.list("fused", str::parse)?,
            weights: self.list("weights", choice)?,
            weight_element: self.list("weight-type", choice)?,
            cache: self.list("cache", choice)?,
            values: self.list("values", choice)?,
            backend: self.list("backend", |word| Ok(word.parse()?))?,
            threads: self.list("threads", count)?,
            callers: self.list("callers", count)?,
            pause: self.fractions("pause")?,
            neighbour: self.list("neighbour", choice)?,
            dims: self.list("dims", choice)?,
            buffers: self.list("buffers", choice)?,
        };
        let [kernel, stride, padding, dilation] = Window::COLUMNS.map(|column| {
            let cell = Some(self.cell(column)).filter(|cell| !cell.is_empty());
            cell.map(str::parse).transpose().context(column)
        });
        let window =
            Window { kernel: kernel?, stride: stride?, padding: padding?, dilation: dilation? };
        let case = Case::new(op, self.cell("shape").parse()?, axis)?;
        settings.expand(overrides, Case { window, ..case })
    }

    fn cell(&self, column: &str) -> &str {
        let index = self.header.iter().position(|name| name == column);
        index.and_then(|index| self.cells.get(index)).unwrap_or("")
    }

    fn words(&self, column: &str) -> impl Iterator<Item = &str> {
        self.cell(column).split([',', ';']).map(str::trim).filter(|word| !word.is_empty())
    }

    fn list<T>(&self, column: &'static str, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
        self.words(column).map(parse).collect::<Result<_>>().context(column)
    }

    /// A list of numbers, in which a comma must not be a spreadsheet's decimal mark.
    fn fractions(&self, column: &'static str) -> Result<Vec<f64>> {
        let cell = self.cell(column);
        let has_decimal_comma =
            |word: &str| word.contains(',') && number(&word.replace(',', ".")).is_some();
        ensure!(
            !cell.split(';').map(str::trim).any(has_decimal_comma),
            "{column}: the comma in {cell:?} is ambiguous: write a fraction as 1.5, and a list as 1.0,5.0"
        );
        self.list(column, |word| {
            number(word).with_context(|| format!("expected a number, but found {word:?}"))
        })
    }
}

fn choice<T: ValueEnum + ToString>(word: &str) -> Result<T> {
    let known = T::value_variants();
    let found = known.iter().find(|value| letters(&value.to_string()) == letters(word));
    found.cloned().with_context(|| {
        let names: Vec<_> = known.iter().map(T::to_string).collect();
        format!("expected one of {}, but found {word:?}", names.join(", "))
    })
}

/// Spreadsheets may write `1.0` or `1E+00`, and set a typographic minus.
fn number(word: &str) -> Option<f64> {
    word.replace('−', "-").parse().ok()
}

fn integer(word: &str) -> Result<isize> {
    let whole = number(word).filter(|number| number.fract() == 0.0).map(|number| number as isize);
    whole.with_context(|| format!("expected a whole number, but found {word:?}"))
}

fn count(word: &str) -> Result<NonZeroUsize> {
    let count = usize::try_from(integer(word)?).ok().and_then(NonZeroUsize::new);
    count.with_context(|| format!("expected a number above 0, but found {word:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_multiply_past_all_memory_are_refused_at_once() {
        let lists = ["forward,", "f32,", "plain,", "auto,"].map(|word| word.repeat(1_000));
        let file =
            format!("op\tshape\tpasses\ttype\tformat\tbackend\nrelu\t1\t{}", lists.join("\t"));
        let error = parse(file.as_bytes(), &Settings::default()).unwrap_err();
        assert_eq!(format!("{error:#}"), "line 2: the lists multiply into more than 1000 cases");
    }
}
