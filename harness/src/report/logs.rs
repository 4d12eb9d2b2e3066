//! The calls that make no case, and the totals of a log, as text.

use std::collections::BTreeMap;

use onednn_timing::logs::{Log, Omitted, Total};

use super::columns::{Column, align, figure, one_line};

/// Each call under its suite and its reason.
pub fn omitted(calls: &[Omitted]) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        by_reason.entry((&call.suite, &call.reason)).or_default().push(call);
    }
    let mut lines = Vec::new();
    for ((suite, reason), calls) in by_reason {
        lines.push(format!("Not timed, in {suite}: {reason}"));
        lines.extend(calls.iter().map(|Omitted { place, call, logged, .. }| match logged {
            Some(tally) => {
                format!("  {place} ({}×, {} ms): {call}", tally.calls, figure(tally.seconds * 1e3))
            }
            None => format!("  {place}: {call}"),
        }));
    }
    lines.iter().map(|line| one_line(line)).collect()
}

pub fn totals(Log { name, logged, totals }: &Log) -> Vec<String> {
    let share = |seconds: f64| {
        // It is rounded down, so that only the whole reads as 100%.
        let percent = (1e3 * seconds / logged.seconds + 1e-6).floor() / 10.0;
        (logged.seconds > 0.0).then(|| format!("{percent:.1}%"))
    };
    let number =
        |title, cell: &dyn Fn(&Total) -> Option<String>| Column::of_numbers(title, totals, cell);
    let of_peer =
        |total: &Total| total.our_seconds.filter(|_| total.contender != totals[0].contender);
    let columns = [
        Column::of_words("by count", totals, |total| Some(total.contender.clone())),
        number("calls", &|total| Some(total.covered.calls.to_string())),
        number("of the logged time", &|total| share(total.covered.seconds)),
        number("with differences", &|total| share(total.seconds_with_differences)),
        number("ms", &|total| Some(figure(total.seconds? * 1e3))),
        number("our ms on these", &|total| Some(figure(of_peer(total)? * 1e3))),
        number("speed-up", &|total| Some(figure(total.seconds? / of_peer(total)?) + "×")),
    ];
    let (name, milliseconds) = (one_line(name), figure(logged.seconds * 1e3));
    let title =
        format!("{name} has {} calls, which took {milliseconds} ms as logged", logged.calls);
    [vec![title], align(&columns)].concat()
}
