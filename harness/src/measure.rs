//! Takes a group of cases through preparing, checking and timing, to their rows of results.

use std::iter::zip;
use std::time::Duration;

use anyhow::{Context as _, Error, Result};
use onednn_timing::results::{Outcome, PeerResult, Relative, Row};
use onednn_timing::spread::{Spread, ratios};

use crate::case::Case;
use crate::check::{Expected, PEER_LENIENCE};
use crate::choices::Request;
use crate::contender::{Contender, Ours, Peer, PeerName, Skip, Yardstick};
use crate::rounds::{self, Entrant};
use crate::watch::watch;
use crate::workload::Workload;

/// Below this many seconds, a Python peer's time is mostly Python's.
const PYTHON_FLOOR: f64 = 10e-6;

/// Without a time for each case, results are only checked.
pub fn measure(group: &[Case], peers: &[Peer], time: Option<Duration>) -> Result<Vec<Row>> {
    let workloads = group.iter().map(|case| Workload::new(case).with_context(|| case.to_string()));
    let mut workloads = workloads.collect::<Result<Vec<_>>>()?;
    let enter = |workload| Field::enter(workload, peers, time.is_some());
    let mut fields: Vec<_> = workloads.iter_mut().map(enter).collect();

    let mut entrants = Vec::new();
    for (index, field) in
        fields.iter_mut().enumerate().filter(|(index, _)| group[*index].runs_back_to_back())
    {
        entrants.extend(field.entrants().map(|entrant| (index, entrant)));
    }
    if let Some(time) = time.filter(|_| !entrants.is_empty()) {
        rounds::alternate(&mut entrants, &mut workloads, time * group.len() as u32);
    }

    let per_element = |index: usize| -> Vec<_> {
        let elements = group[index].elements() as f64;
        times(&fields[index].ours).iter().map(|time| time / elements).collect()
    };
    let row = |index: usize| {
        let relative =
            Spread::of(ratios(&per_element(index), &per_element(0))).filter(|_| index > 0);
        let relative = relative.map(|ratio| Relative { to: group[0].to_string(), ratio });
        fields[index].row(&workloads[index], relative)
    };
    let mut rows: Vec<_> = (0..group.len()).map(row).collect();
    if let Some(time) = time {
        watch_situations(&mut rows, &mut workloads, time)?;
    }
    Ok(rows)
}

/// If a case of the group is in a situation, the others are watched too, to be compared with it.
fn watch_situations(rows: &mut [Row], workloads: &mut [Workload], time: Duration) -> Result<()> {
    if workloads
        .iter()
        .all(|Workload { case, .. }| case.runs_back_to_back() && case.callers.get() == 1)
    {
        return Ok(());
    }
    let can_be_watched = |(row, workload): &(&mut Row, &mut Workload)| {
        matches!(row.ours, Outcome::Correct { .. }) && workload.case.request != Request::InPlace
    };
    let (rows, mut workloads): (Vec<_>, Vec<_>) =
        zip(rows, workloads).filter(can_be_watched).unzip();
    let watched = watch(&mut workloads, time * rows.len() as u32)?;
    zip(rows, watched).for_each(|(row, calls)| row.calls = Some(calls));
    Ok(())
}

/// Everyone who runs one case, or the reason why they do not.
struct Field {
    ours: Result<Entrant>,
    copy: Result<Entrant>,
    peers: Vec<(PeerName, Result<Entrant>)>,
}

impl Field {
    fn enter(workload: &mut Workload, peers: &[Peer], is_timed: bool) -> Self {
        let expected = Expected::new(workload);
        let admit =
            |mut contender: Box<dyn Contender>, workload: &mut Workload, lenience: Option<f64>| {
                if let Some(lenience) = lenience {
                    expected.check(&mut *contender, workload, lenience)?;
                }
                let mut entrant = Entrant::new(contender);
                if is_timed {
                    entrant.calibrate(workload)?;
                }
                Ok(entrant)
            };
        let ours = Ours::new(workload).and_then(|ours| admit(Box::new(ours), workload, Some(1.0)));
        let copy = admit(Box::new(Yardstick), workload, None);
        let mut field = Self { ours, copy, peers: Vec::new() };
        let Ok(our_time) = field.ours.as_ref().map(|ours| ours.stopwatch.estimate) else {
            return field;
        };

        // Peers come in the order of `PeerName`, so those in this process are known by then.
        let case = workload.case.clone();
        for peer in peers.iter().filter(|peer| peer.name.has_part_in(&case)) {
            let in_process = field.peers.iter().filter(|(name, _)| !name.is_python());
            let mut admitted = in_process.filter_map(|(_, entry)| entry.as_ref().ok());
            let is_brief = our_time < PYTHON_FLOOR
                && admitted.any(|peer| peer.stopwatch.estimate < PYTHON_FLOOR);
            // A read computes nothing that could be checked.
            let lenience = (peer.name != PeerName::Read).then_some(PEER_LENIENCE);
            let mut entry = match peer.name.is_python() && is_brief {
                true => Err(Skip("a call takes under 10 µs".to_owned()).into()),
                false => peer.prepare(workload).and_then(|peer| admit(peer, workload, lenience)),
            };
            if let Ok(entrant) = &mut entry {
                entrant.retire_early_against(our_time);
            }
            field.peers.push((peer.name, entry));
        }
        field
    }

    fn entrants(&mut self) -> impl Iterator<Item = &mut Entrant> {
        let peers = self.peers.iter_mut().map(|(_, entry)| entry);
        [&mut self.ours, &mut self.copy].into_iter().chain(peers).flatten()
    }

    fn row(&self, workload: &Workload, relative: Option<Relative>) -> Row {
        let peer = |(name, entry): &(PeerName, _)| PeerResult {
            name: name.title().to_owned(),
            outcome: outcome(entry),
            speedup: Spread::of(ratios(times(entry), times(&self.ours))),
        };
        Row {
            bytes: workload.traffic,
            copy_ratio: Spread::of(ratios(times(&self.ours), times(&self.copy))),
            relative,
            peers: self.peers.iter().map(peer).collect(),
            ..Row::new(workload.case.to_string(), workload.case.thread_count(), outcome(&self.ours))
        }
    }
}

fn times(entry: &Result<Entrant>) -> &[f64] {
    match entry {
        Ok(Entrant { stopwatch, failure: None, .. }) => &stopwatch.times,
        _ => &[],
    }
}

fn outcome(entry: &Result<Entrant>) -> Outcome {
    let absent = |error: &Error| match error.is::<Skip>() {
        true => Outcome::Skipped { reason: error.to_string() },
        false => Outcome::Failed { reason: format!("{error:#}") },
    };
    match entry {
        Err(error) | Ok(Entrant { failure: Some(error), .. }) => absent(error),
        Ok(entrant) => Outcome::correct(entrant.contender.implementation(), times(entry)),
    }
}
