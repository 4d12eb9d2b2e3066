//! The program `onednn-bench`, as a library so that a fuzzer can reach its reader of suites.
#![doc(hidden)]

/// The name and the text of each of these files of a folder, so that the binary runs from anywhere.
macro_rules! embed {
    ($folder:literal, $suffix:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!($folder, $name, $suffix)))),*]
    };
}

mod attention;
mod case;
mod chart;
mod check;
pub mod choices;
mod cli;
mod contender;
mod format;
mod help;
mod import;
mod layer;
mod machine;
mod measure;
mod memory;
pub mod operators;
mod problem;
mod quantized;
mod reference;
mod report;
mod rounds;
mod rules;
pub mod settings;
pub mod shapes;
pub mod suite;
mod threads;
mod values;
mod watch;
mod workload;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use onednn_timing::baseline::Baseline;
use onednn_timing::destination::Destination;
use onednn_timing::logs::Log;
use onednn_timing::results::{Outcome, Results, Row};

use cli::Cli;
use contender::{Peer, PeerName};
use measure::measure;
use suite::{Group, Origin, Suite};
use workload::TooLarge;

/// # Safety
///
/// No other thread is running, since the environment may be changed.
pub unsafe fn main() -> ExitCode {
    let cli = Cli::parse();
    // SAFETY: the caller vouches that there is no other thread.
    #[cfg(feature = "candle")]
    unsafe {
        contender::Candle::set_threads(cli.threads());
    }
    run(&cli).unwrap_or_else(|error| {
        tell(&format!("error: {error:#}"));
        ExitCode::from(2)
    })
}

fn run(cli: &Cli) -> Result<ExitCode> {
    let suite = if cli.from.is_some() { Suite::default() } else { read_suite(cli)? };
    if cli.list {
        report::omitted(&suite.omitted).iter().for_each(|line| tell(line));
        let names: String = suite.cases().map(|case| format!("{case}\n")).collect();
        return print(&names).map(|()| ExitCode::SUCCESS);
    }
    let baseline =
        cli.baseline.as_ref().map(|path| Baseline::read(path, cli.tolerance)).transpose()?;
    let mut in_use = [cli.sources(), suite.includes.clone()].concat();
    let [json, chart] = [&cli.json, &cli.chart]
        .map(|path| path.as_ref().map(|path| Destination::reserve(path, &mut in_use)).transpose());
    let (json, chart) = (json?, chart?);

    let results = match &cli.from {
        Some(path) => Results::read(path)?,
        None => benchmark(cli, suite, baseline.as_ref())?,
    };
    // Neither may be lost because the other fails.
    let printed = print(&report::render(&results));
    if let Some(json) = json {
        results.write(&json)?;
    }
    printed?;
    if let Some(chart) = chart {
        chart.write(&chart::render(&results)?)?;
    }

    let mut has_failed = results.rows.iter().any(Row::has_failed);
    if let Some(baseline) = baseline {
        let timed = results.rows.iter().filter(|row| row.has_yardstick());
        baseline.expect_any_of(timed.map(|row| (row.name.clone(), row.threads)))?;
        print(&baseline.verdict(&results))?;
        has_failed |= !baseline.slowdowns(&results.rows).is_empty();
    }
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn read_suite(cli: &Cli) -> Result<Suite> {
    let suite = cli.suite()?;
    suite.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
    ensure!(
        !suite.groups.is_empty(),
        "no call can be timed\n{}",
        report::omitted(&suite.omitted).join("\n")
    );
    Ok(suite)
}

fn benchmark(cli: &Cli, suite: Suite, baseline: Option<&Baseline>) -> Result<Results> {
    for case in suite.cases() {
        ensure!(
            cfg!(feature = "layers") || !(case.op.row().is_layer || case.is_quantized()),
            "{case} needs the feature `layers`: build onednn-bench with `--features layers`"
        );
    }
    if let Some(baseline) = baseline {
        baseline
            .expect_any_of(suite.cases().map(|case| (case.to_string(), case.thread_count())))?;
    }
    if cfg!(debug_assertions) && cli.time().is_some() {
        tell("warning: this is a debug build, whose times mean little: use --release");
    }
    let mut results = Results::new(machine::describe(cli.threads()));
    results.versions.insert("onednn".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    results.versions.insert("raw oneDNN".to_owned(), machine::onednn_version());
    results.default_buffers = Some(choices::Buffers::Malloc.to_string());
    let peers = start_peers(cli, &suite, &mut results);
    ensure!(
        cli.chart.is_none() || !peers.is_empty(),
        "a chart needs a peer that starts: run with --peers"
    );

    for (index, group) in suite.groups.iter().enumerate() {
        tell(&format!("[{}/{}] {}", index + 1, suite.groups.len(), group[0].case));
        let mut rows = rows_of(group, &peers, cli)?;
        if let Some(baseline) = baseline {
            baseline.confirm(&mut rows, || {
                tell("  seems slower than the baseline: measuring again");
                rows_of(group, &peers, cli)
            })?;
        }
        results.rows.extend(rows);
    }
    let logs = suite.logs.into_iter().map(|(name, logged)| Log::new(name, logged, &results.rows));
    results.logs = logs.collect();
    results.omitted = suite.omitted;
    Ok(results)
}

/// Measures a group, and adds what the suite says of each case.
fn rows_of(group: &Group, peers: &[Peer], cli: &Cli) -> Result<Vec<Row>> {
    let cases = Vec::from_iter(group.iter().map(|entry| entry.case.clone()));
    let rows = match measure(&cases, peers, cli.time()) {
        Err(error) if error.is::<TooLarge>() && group[0].origin.is_imported => {
            let skipped = || Outcome::Skipped { reason: error.root_cause().to_string() };
            cases
                .iter()
                .map(|case| Row::new(case.to_string(), case.thread_count(), skipped()))
                .collect()
        }
        rows => rows?,
    };
    let annotated = rows.into_iter().zip(group).map(|(row, entry)| {
        let Origin { group, note, differences, logged, .. } = entry.origin.clone();
        Row { group, note, differences, logged, ..row }
    });
    Ok(annotated.collect())
}

/// Starts the peers that can be started, and notes the version or the absence of each.
fn start_peers(cli: &Cli, suite: &Suite, results: &mut Results) -> Vec<Peer> {
    let mut peers = Vec::new();
    let has_part = |name: &PeerName| suite.cases().any(|case| name.has_part_in(case));
    for name in cli.peers(suite).into_iter().filter(has_part) {
        let title = name.title().to_owned();
        tell(&format!("starting {title}"));
        match Peer::start(name, &cli.interpreters, cli.threads()) {
            Ok(peer) => {
                results.versions.insert(title, peer.version.clone());
                peers.push(peer);
            }
            Err(error) => {
                tell(&format!("  skipped: {error:#}"));
                results.skipped_peers.insert(title, format!("{error:#}"));
            }
        }
    }
    peers
}

/// A reader such as `head` may leave early, which is no error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Progress goes to standard error, and a run does not depend on anyone reading it.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
