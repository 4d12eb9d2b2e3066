//! Results as text.

use std::collections::BTreeMap;
use std::convert::identity;
use std::iter;

use onednn_timing::results::{Outcome, Results, Row};

struct Column<'a> {
    title: &'a str,
    is_number: bool,
    cells: Vec<Option<String>>,
}

pub fn render(results: &Results) -> String {
    let mut lines = Vec::from(results.setting());
    lines.push(String::new());
    lines.extend(align(&columns(&results.rows)));
    lines.push(String::new());
    lines.extend(notes(results));
    if let Some(summary) = results.summary() {
        lines.push(format!(
            "Speed-up over the fastest peer: geometric mean {:.2}× of {} rows; worst {:.2}× ({}, against {})",
            summary.geometric_mean,
            summary.rows.len(),
            summary.worst.speedup.median,
            summary.worst.case,
            summary.worst.peer
        ));
    }
    // A model mixes everyone's code, and has no reference in f64.
    if results.rows.iter().any(|row| row.step.is_some()) {
        return lines.join("\n") + "\n";
    }
    lines.push(whose_code(&results.rows));
    let count =
        |wanted: fn(&Outcome) -> bool| results.rows.iter().filter(|row| wanted(&row.ours)).count();
    lines.push(format!(
        "Against f64: {} correct, {} failed, {} skipped\n",
        count(|ours| matches!(ours, Outcome::Correct { .. })),
        count(|ours| matches!(ours, Outcome::Failed { .. })),
        count(|ours| matches!(ours, Outcome::Skipped { .. }))
    ));
    lines.join("\n")
}

/// Counts the rows by the names in their implementation, of which ours start with `native:`.
fn whose_code(rows: &[Row]) -> String {
    let (mut onednn, mut ours, mut both) = (0, 0, 0);
    for row in rows {
        let Outcome::Correct { implementation, .. } = &row.ours else { continue };
        let mut steps = implementation.split(" + ").map(|step| step.starts_with("native:"));
        match (steps.clone().all(identity), steps.any(identity)) {
            (true, _) => ours += 1,
            (false, true) => both += 1,
            (false, false) => onednn += 1,
        }
    }
    format!("Rows by the code that ran: {onednn} oneDNN's, {ours} ours, {both} both")
}

fn columns(rows: &[Row]) -> Vec<Column<'_>> {
    let number = |title, cell: &dyn Fn(&Row) -> Option<String>| Column {
        title,
        is_number: true,
        cells: rows.iter().map(cell).collect(),
    };
    let words = |title, cell: &dyn Fn(&Row) -> Option<String>| Column {
        is_number: false,
        ..number(title, cell)
    };

    let mut columns = vec![
        words("case", &|row| Some(row.name.clone())),
        number("µs", &|row| Some(time(&row.ours))),
        number("spread", &|row| {
            let seconds = row.ours.seconds()?;
            Some(format!("±{:.0}%", 50.0 * (seconds.high - seconds.low) / seconds.median))
        }),
        number("GB/s", &|row| {
            let rate = row.bytes as f64 / row.ours.seconds()?.median;
            row.step.is_none().then(|| figure(rate / 1e9))
        }),
        number("÷ copy", &|row| Some(figure(row.copy_ratio?.median))),
        number("÷ first", &|row| Some(figure(row.relative.as_ref()?.ratio.median))),
        number("median µs", &|row| Some(figure(row.calls.as_ref()?.median * 1e6))),
        number("99th µs", &|row| Some(figure(row.calls.as_ref()?.percentile_99 * 1e6))),
        number("cores", &|row| Some(figure(row.calls.as_ref()?.cores))),
        number("calls/s", &|row| Some(figure(row.calls.as_ref()?.per_second))),
        number("product µs", &|row| Some(figure(row.calls.as_ref()?.product? * 1e6))),
        number("miss µs", &|row| Some(figure(row.calls.as_ref()?.miss? * 1e6))),
    ];
    for peer in rows.iter().flat_map(|row| &row.peers) {
        if columns.iter().all(|column| column.title != peer.name) {
            columns.push(number(&peer.name, &|row| {
                Some(time(&row.peers.iter().find(|other| other.name == peer.name)?.outcome))
            }));
        }
    }
    columns.extend([
        words("fastest peer", &|row| Some(row.fastest_peer()?.peer.to_owned())),
        number("speed-up", &|row| Some(figure(row.fastest_peer()?.speedup.median) + "×")),
        words("implementation", &|row| match &row.ours {
            Outcome::Correct { implementation, .. } => Some(implementation.clone()),
            _ => None,
        }),
    ]);
    columns.retain(|column| column.cells.iter().any(Option::is_some));
    if rows.iter().all(|row| row.ours.seconds().is_none()) && columns.len() > 1 {
        columns[1].title = "result";
    }
    columns
}

fn time(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Correct { seconds: Some(seconds), .. } => figure(seconds.median * 1e6),
        Outcome::Correct { .. } => "ok".to_owned(),
        Outcome::Skipped { .. } => "-".to_owned(),
        Outcome::Failed { .. } => "FAILED".to_owned(),
    }
}

/// Formats a value with about three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

fn align(columns: &[Column<'_>]) -> Vec<String> {
    let mut lines = vec![String::new(); columns.first().map_or(0, |first| first.cells.len() + 1)];
    for column in columns {
        let cells = column.cells.iter().map(|cell| cell.as_deref().unwrap_or(""));
        let cells = iter::once(column.title).chain(cells);
        let width = cells.clone().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &if column.is_number {
                format!("{cell:>width$}  ")
            } else {
                format!("{cell:width$}  ")
            };
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

/// Why cells are empty: each failure, and each reason for skipping once.
fn notes(results: &Results) -> Vec<String> {
    let absent = results.skipped_peers.iter();
    let mut notes: Vec<_> =
        absent.map(|(peer, reason)| format!("{peer} skipped: {reason}")).collect();
    let mut skips = BTreeMap::<_, usize>::new();
    for row in &results.rows {
        let peers = row.peers.iter().map(|peer| (peer.name.as_str(), &peer.outcome));
        for (who, outcome) in iter::once(("onednn", &row.ours)).chain(peers) {
            match outcome {
                Outcome::Failed { reason } => {
                    notes.push(format!("{who} FAILED {}: {reason}", row.name))
                }
                Outcome::Skipped { reason } => *skips.entry((who, reason)).or_default() += 1,
                Outcome::Correct { .. } => {}
            }
        }
    }
    let total = results.rows.len();
    notes.extend(
        skips
            .iter()
            .map(|((who, reason), count)| format!("{who} skipped {count} of {total}: {reason}")),
    );
    notes
}
