//! The program `onednn-bench`, as a library so that a fuzzer can reach its reader of suites.
#![doc(hidden)]

mod attention;
mod baseline;
mod case;
mod chart;
mod check;
pub mod choices;
mod cli;
mod contender;
mod destination;
mod layer;
mod machine;
mod measure;
mod memory;
mod operands;
mod reference;
mod results;
mod rounds;
pub mod settings;
pub mod shapes;
pub mod suite;
mod table;
mod threads;
mod values;
mod watch;
mod workload;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use baseline::Baseline;
use cli::Cli;
use contender::Peer;
use destination::Destination;
use measure::measure;
use results::{FORMAT_VERSION, Results, Row};

/// How often a group is measured before a slowdown is believed.
const ATTEMPTS: usize = 3;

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
    if cli.list {
        let names: String =
            cli.groups()?.iter().flatten().map(|case| format!("{case}\n")).collect();
        return print(&names).map(|()| ExitCode::SUCCESS);
    }
    let baseline =
        cli.baseline.as_ref().map(|path| Baseline::read(path, cli.tolerance)).transpose()?;
    let mut in_use = cli.sources();
    let [json, chart] = [&cli.json, &cli.chart]
        .map(|path| path.as_ref().map(|path| Destination::reserve(path, &mut in_use)).transpose());
    let (json, chart) = (json?, chart?);

    let results = match &cli.from {
        Some(path) => Results::read(path)?,
        None => benchmark(cli, baseline.as_ref())?,
    };
    // Neither may be lost because the other fails.
    let printed = print(&table::render(&results));
    if let Some(json) = json {
        json.write(&(serde_json::to_string_pretty(&results)? + "\n"))?;
    }
    printed?;
    if let Some(chart) = chart {
        chart.write(&chart::render(&results)?)?;
    }

    let mut has_failed = results.rows.iter().any(Row::has_failed);
    if let Some(baseline) = baseline {
        let timed = results.rows.iter().filter(|row| row.copy_ratio.is_some());
        baseline.expect_any_of(timed.map(|row| (row.name.clone(), row.threads)))?;
        print(&baseline.verdict(&results))?;
        has_failed |= results.rows.iter().any(|row| baseline.is_slower(row));
    }
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn benchmark(cli: &Cli, baseline: Option<&Baseline>) -> Result<Results> {
    let groups = cli.groups()?;
    groups.iter().flatten().try_for_each(|case| layer::require_feature(case.op))?;
    if let Some(baseline) = baseline {
        baseline.expect_any_of(
            groups.iter().flatten().map(|case| (case.to_string(), case.thread_count())),
        )?;
    }
    if cfg!(debug_assertions) && cli.time().is_some() {
        tell("warning: this is a debug build, whose times mean little: use --release");
    }
    let mut results = Results {
        format_version: FORMAT_VERSION,
        machine: machine::describe(cli.threads()),
        versions: BTreeMap::from([
            ("onednn".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
            ("raw oneDNN".to_owned(), machine::onednn_version()),
        ]),
        skipped_peers: BTreeMap::new(),
        default_buffers: Some(choices::Buffers::Malloc.to_string()),
        rows: Vec::new(),
    };
    let peers = start_peers(cli, &mut results);
    ensure!(
        cli.chart.is_none() || !peers.is_empty(),
        "a chart needs a peer that starts: run with --peers"
    );

    let deserves_retry = |rows: &[Row]| {
        !rows.iter().any(Row::has_failed)
            && baseline.is_some_and(|baseline| rows.iter().any(|row| baseline.is_slower(row)))
    };
    for (index, group) in groups.iter().enumerate() {
        tell(&format!("[{}/{}] {}", index + 1, groups.len(), group[0]));
        let mut rows = measure(group, &peers, cli.time())?;
        for _ in 1..ATTEMPTS {
            if deserves_retry(&rows) {
                tell("  seems slower than the baseline: measuring again");
                rows = measure(group, &peers, cli.time())?;
            }
        }
        results.rows.extend(rows);
    }
    Ok(results)
}

/// Starts those that can be started, and notes the version or the absence of each.
fn start_peers(cli: &Cli, results: &mut Results) -> Vec<Peer> {
    let mut peers = Vec::new();
    for name in cli.peers() {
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
