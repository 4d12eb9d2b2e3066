//! Times a model by layer. In a copy of a model, delete the calls to `lap`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

/// Seconds, by the name of a lap.
pub type Laps = BTreeMap<String, f64>;

type Marks = Vec<(&'static str, Instant)>;

thread_local! {
    static MARKS: RefCell<Option<Marks>> = const { RefCell::new(None) };
}

/// Inside `record`, gives this name to the time since the last lap.
pub fn lap(name: &'static str) {
    MARKS.with_borrow_mut(|marks| {
        if let Some(marks) = marks {
            marks.push((name, Instant::now()));
        }
    });
}

/// The laps of `work` add up to all of its time.
pub fn record<E>(work: impl FnOnce() -> Result<(), E>) -> Result<Laps, E> {
    MARKS.set(Some(vec![("", Instant::now())]));
    let outcome = work();
    lap("the rest");
    let mut laps = Laps::new();
    for pair in MARKS.take().unwrap_or_default().windows(2) {
        *laps.entry(pair[1].0.to_owned()).or_default() += (pair[1].1 - pair[0].1).as_secs_f64();
    }
    outcome.map(|()| laps)
}
