//! Tables of cases, as typed or as a spreadsheet saves them.

use std::num::NonZeroUsize;

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use csv::{ReaderBuilder, StringRecord};

use super::{Entry, Origin, Suite, ignored_by_all};
use crate::case::Case;
use crate::choices::{Op, letters};
use crate::layer::Window;
use crate::settings::Settings;

/// Lists multiply, so a short row could ask for more cases than memory holds.
const MAX_CASES_IN_ROW: usize = 1_000;

pub fn columns() -> Vec<&'static str> {
    let lists = Vec::from_iter(Settings::names());
    [&["op", "shape", "axis"][..], &Window::COLUMNS, &lists, &["group", "note"]].concat()
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Label {
    Named(String),
    Line(usize),
}

pub struct Table {
    header: Vec<String>,
    /// Each has the number of its line.
    rows: Vec<(usize, StringRecord)>,
}

impl Table {
    /// Returns `None` if the text has no header.
    pub fn find(text: &str) -> Option<Self> {
        [b'\t', b',', b';'].into_iter().find_map(|delimiter| {
            // Whatever stands above the header is a title.
            let mut rows = records(text, delimiter);
            let (_, header) = rows.find(|(_, cells)| {
                ["shape", "op"].iter().all(|needed| cells.iter().any(|it| letters(it) == *needed))
            })?;
            Some(Self { header: header.iter().map(column_name).collect(), rows: rows.collect() })
        })
    }

    pub fn read(self, name: &str, overrides: &Settings) -> Result<Suite> {
        let (Self { header, rows }, columns) = (self, columns());
        for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            ensure!(
                columns.contains(&name.as_str()),
                "unknown column {name:?}: expected {}",
                columns.join(", ")
            );
            ensure!(
                name == "note" || !header[..index].contains(name),
                "two columns are named {name}"
            );
        }
        ensure!(!rows.is_empty(), "there is no case below the header");

        let (mut suite, mut entries) = (Suite::default(), Vec::new());
        for (line, cells) in rows {
            let row = Row { header: &header, cells };
            let cases = row.cases(overrides).with_context(|| format!("line {line}"))?;
            // Suites were stored before such settings were refused, and must still open.
            let (op, mut ignored) = (cases[0].op, ignored_by_all(cases.iter()));
            ignored.extend((!op.has_axis() && !row.cell("axis").is_empty()).then_some("axis"));
            let warning = |setting| format!("suite {name}: line {line}: {op} ignores {setting}");
            suite.warnings.extend(ignored.into_iter().map(warning));

            let origin = row.origin();
            let label = origin
                .group
                .as_ref()
                .map_or(Label::Line(line), |it| Label::Named(it.to_lowercase()));
            let entry = |case| (label.clone(), Entry { case, origin: origin.clone() });
            entries.extend(cases.into_iter().map(entry));
        }
        suite.add_groups(entries);
        Ok(suite)
    }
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

fn column_name(cell: &str) -> String {
    let word = letters(cell);
    let name = match word.as_str() {
        "pass" => "passes",
        "neighbor" => "neighbour",
        "standsfor" | "notes" | "comment" | "comments" | "remarks" | "description" => "note",
        other => columns().into_iter().find(|name| letters(name) == other).unwrap_or(other),
    };
    name.to_owned()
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
            format: self.list("format", str::parse)?,
            to_element: self.list("to-type", choice)?,
            to_format: self.list("to-format", str::parse)?,
            zero_points: self.list("zero-points", choice)?,
            request: self.list("request", choice)?,
            mask: self.list("mask", choice)?,
            attention: self.list("attention", str::parse)?,
            temperature: self.fractions("temperature")?,
            fused: self.list("fused", str::parse)?,
            weights: self.list("weights", choice)?,
            weight_element: self.list("weight-type", choice)?,
            weight_format: self.list("weight-format", str::parse)?,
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
        let [kernel, stride, padding, end_padding, dilation, output_padding] =
            Window::COLUMNS.map(|column| {
                let cell = Some(self.cell(column)).filter(|cell| !cell.is_empty());
                cell.map(str::parse).transpose().context(column)
            });
        let window = Window {
            kernel: kernel?,
            stride: stride?,
            padding: padding?,
            end_padding: end_padding?,
            dilation: dilation?,
            output_padding: output_padding?,
        };
        settings.expand(overrides, Case::typed(op, self.cell("shape"), axis, window)?)
    }

    /// Several columns may hold notes.
    fn origin(&self) -> Origin {
        let text_of = |column: &str| {
            let cells = std::iter::zip(self.header, &self.cells)
                .filter(|(name, cell)| *name == column && !cell.is_empty());
            Some(Vec::from_iter(cells.map(|(_, cell)| cell)).join("; "))
                .filter(|text| !text.is_empty())
        };
        Origin { group: text_of("group"), note: text_of("note"), ..Origin::default() }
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
        let error = Table::find(&file).unwrap().read("", &Settings::default()).err().unwrap();
        assert_eq!(format!("{error:#}"), "line 2: the lists multiply into more than 1000 cases");
    }
}
