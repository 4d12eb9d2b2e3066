//! Results as text.

mod columns;
mod logs;

use std::collections::BTreeMap;
use std::convert::identity;
use std::iter;

use onednn_timing::logs::OURS;
use onednn_timing::results::{Outcome, Results, Row};

pub use columns::figure;
use columns::{Column, align};
pub use logs::omitted;

pub fn render(results: &Results) -> String {
    let mut lines = Vec::from(results.setting());
    lines.push(String::new());
    lines.extend(align(&columns(&results.rows)));
    lines.push(String::new());
    lines.extend(omitted(&results.omitted));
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
        "Against f64: {} correct, {} failed, {} skipped",
        count(|ours| matches!(ours, Outcome::Correct { .. })),
        count(|ours| matches!(ours, Outcome::Failed { .. })),
        count(|ours| matches!(ours, Outcome::Skipped { .. }))
    ));
    for log in &results.logs {
        lines.push(String::new());
        lines.extend(logs::totals(log));
    }
    lines.join("\n") + "\n"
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
    let number =
        |title, cell: &dyn Fn(&Row) -> Option<String>| Column::of_numbers(title, rows, cell);
    let words = |title, cell: &dyn Fn(&Row) -> Option<String>| Column::of_words(title, rows, cell);
    let is_timed = rows.iter().any(|row| row.ours.seconds().is_some());

    let mut columns = vec![
        words("case", &|row| Some(row.name.clone())),
        number(if is_timed { "µs" } else { "result" }, &|row| Some(time(&row.ours))),
        number("spread", &|row| {
            let seconds = row.ours.seconds()?;
            Some(format!("±{:.0}%", 50.0 * (seconds.high - seconds.low) / seconds.median))
        }),
        number("calls", &|row| Some(row.logged.as_ref()?.tally.calls.to_string())),
        number("total ms", &|row| {
            Some(figure(row.logged.as_ref()?.tally.calls as f64 * row.ours.seconds()?.median * 1e3))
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
        words("group", &|row| row.group.clone()),
        words("note", &note),
    ]);
    columns
}

fn note(row: &Row) -> Option<String> {
    let differences = Vec::from_iter(row.differences.iter().map(String::as_str)).join(", ");
    let differences = (!differences.is_empty()).then(|| format!("≈ {differences}"));
    row.note.iter().cloned().chain(differences).reduce(|note, more| format!("{note} {more}"))
}

fn time(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Correct { seconds: Some(seconds), .. } => figure(seconds.median * 1e6),
        Outcome::Correct { .. } => "ok".to_owned(),
        Outcome::Skipped { .. } => "-".to_owned(),
        Outcome::Failed { .. } => "FAILED".to_owned(),
    }
}

/// Why cells are empty: each failure, and each reason for skipping once.
fn notes(results: &Results) -> Vec<String> {
    let absent = results.skipped_peers.iter();
    let mut notes: Vec<_> =
        absent.map(|(peer, reason)| format!("{peer} skipped: {reason}")).collect();
    let mut skips = BTreeMap::<_, usize>::new();
    for row in &results.rows {
        let peers = row.peers.iter().map(|peer| (peer.name.as_str(), &peer.outcome));
        for (who, outcome) in iter::once((OURS, &row.ours)).chain(peers) {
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
