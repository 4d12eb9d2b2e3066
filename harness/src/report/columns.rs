//! Lines of text in columns.

use std::iter;

pub struct Column<'a> {
    pub title: &'a str,
    is_number: bool,
    cells: Vec<Option<String>>,
}

impl<'a> Column<'a> {
    pub fn of_numbers<T>(title: &'a str, rows: &[T], cell: impl Fn(&T) -> Option<String>) -> Self {
        Self { title, is_number: true, cells: rows.iter().map(cell).collect() }
    }

    pub fn of_words<T>(title: &'a str, rows: &[T], cell: impl Fn(&T) -> Option<String>) -> Self {
        Self {
            is_number: false,
            ..Self::of_numbers(title, rows, |row| Some(one_line(&cell(row)?)))
        }
    }
}

/// A user's text may hold line breaks and a terminal's escapes, which must not act as such.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Formats a value with about three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// The titles, and then a line for each row. A column without any cell is left out.
pub fn align(columns: &[Column<'_>]) -> Vec<String> {
    let mut lines = vec![String::new(); columns.first().map_or(0, |first| first.cells.len() + 1)];
    for column in columns.iter().filter(|column| column.cells.iter().any(Option::is_some)) {
        let cells = column.cells.iter().map(|cell| cell.as_deref().unwrap_or(""));
        let cells = iter::once(column.title).chain(cells);
        let width = cells.clone().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let blanks = " ".repeat(width - cell.chars().count());
            line.extend(if column.is_number {
                [&blanks, cell, "  "]
            } else {
                [cell, &blanks, "  "]
            });
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}
