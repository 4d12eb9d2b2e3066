//! The results of the models. The harness's own tests cover those of the operators.

use std::iter::zip;
use std::path::Path;

use onednn_timing::baseline::Baseline;
use onednn_timing::destination::Destination;
use onednn_timing::results::{Results, Row, Step};

/// Made-up figures in the models' former format. The file never changes.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models-v1.json");

/// The sample's case, on a machine that takes `yardstick` for a product and `laps` for a step.
fn measured(yardstick: f64, laps: [f64; 3]) -> Vec<Row> {
    let total: f64 = laps.iter().sum();
    let mut rows = Results::read(Path::new(SAMPLE)).unwrap().rows;
    let step = rows[0].step.as_mut().unwrap();
    step.products = total / yardstick;
    zip(step.shares.values_mut(), laps).for_each(|(share, time)| *share = time / total);
    rows
}

/// What the baseline finds slower in a first measurement and in those that it asks for.
fn slower(attempts: &[(f64, [f64; 3])]) -> Vec<String> {
    let mut attempts = attempts.iter().cycle().map(|&(yardstick, laps)| measured(yardstick, laps));
    let mut rows = attempts.next().unwrap();
    let baseline = Baseline::read(Path::new(SAMPLE), 25).unwrap();
    let slowdowns = baseline.confirm(&mut rows, || Ok(attempts.next().unwrap())).unwrap();
    slowdowns.into_iter().map(|slowdown| slowdown.subject).collect()
}

#[test]
fn every_figure_of_the_former_format_survives_reading_and_writing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let destination = Destination::reserve(file.path(), &mut Vec::new()).unwrap();
    Results::read(Path::new(SAMPLE)).unwrap().write(&destination).unwrap();
    let Results { machine, rows, .. } = Results::read(file.path()).unwrap();

    let (row, peer) = (&rows[0], &rows[0].peers[0]);
    assert_eq!((machine.threads, row.threads), (2, 2));
    assert_eq!([&row.name, &peer.name], ["inception-64", "pytorch"]);
    let spreads = [row.ours.seconds(), peer.outcome.seconds(), peer.speedup];
    assert_eq!(spreads.map(|spread| spread.unwrap().median), [0.1, 0.175, 1.69]);
    let Step { products, shares, peak_mebibytes } = row.step.as_ref().unwrap();
    assert_eq!(*products, 100.0);
    assert_eq!(["product", "relu", "rest"].map(|lap| shares[lap]), [0.95, 0.049, 0.001]);
    assert_eq!(["onednn", "pytorch"].map(|name| peak_mebibytes[name]), [114, 439]);
}

#[test]
fn a_slower_lap_or_step_is_found_and_a_slower_machine_is_not() {
    assert_eq!(slower(&[(1.0, [95.0, 8.0, 0.1])]), ["inception-64: relu"]);
    assert_eq!(slower(&[(1.0, [190.0, 9.8, 0.2])]), ["inception-64: the whole step"]);
    assert!(slower(&[(2.0, [190.0, 9.8, 0.2])]).is_empty());
    assert!(slower(&[(1.0, [95.0, 4.9, 0.3])]).is_empty());
}

#[test]
fn a_slowdown_counts_only_if_the_same_part_shows_it_three_times() {
    let (in_relu, in_all) = ((1.0, [95.0, 8.0, 0.1]), (1.0, [190.0, 9.8, 0.2]));
    assert!(slower(&[in_relu, in_relu, in_all]).is_empty());
    assert_eq!(slower(&[in_relu, in_relu, in_relu, in_all]), ["inception-64: relu"]);
}
