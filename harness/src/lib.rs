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
mod layer;
mod machine;
mod measure;
mod memory;
mod problem;
mod reference;
mod rounds;
pub mod settings;
pub mod shapes;
pub mod suite;
mod table;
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
use onednn_timing::results::{Results, Row};

use cli::Cli;
use contender::{Peer, PeerName};
use measure::measure;
use suite::Group;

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

fn benchmark(cli: &Cli, baseline: Option<&Baseline>) -> Result<Results> {
    let groups = cli.groups()?;
    for op in groups.iter().flatten().map(|case| case.op) {
        ensure!(
            cfg!(feature = "layers") || op.layer().is_none(),
            "{op} needs the feature `layers`: build onednn-bench with `--features layers`"
        );
    }
    if let Some(baseline) = baseline {
        baseline.expect_any_of(
            groups.iter().flatten().map(|case| (case.to_string(), case.thread_count())),
        )?;
    }
    if cfg!(debug_assertions) && cli.time().is_some() {
        tell("warning: this is a debug build, whose times mean little: use --release");
    }
    let mut results = Results::new(machine::describe(cli.threads()));
    results.versions.insert("onednn".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    results.versions.insert("raw oneDNN".to_owned(), machine::onednn_version());
    results.default_buffers = Some(choices::Buffers::Malloc.to_string());
    let peers = start_peers(cli, &groups, &mut results);
    ensure!(
        cli.chart.is_none() || !peers.is_empty(),
        "a chart needs a peer that starts: run with --peers"
    );

    for (index, group) in groups.iter().enumerate() {
        tell(&format!("[{}/{}] {}", index + 1, groups.len(), group[0]));
        let mut rows = measure(group, &peers, cli.time())?;
        if let Some(baseline) = baseline {
            baseline.confirm(&mut rows, || {
                tell("  seems slower than the baseline: measuring again");
                measure(group, &peers, cli.time())
            })?;
        }
        results.rows.extend(rows);
    }
    Ok(results)
}

/// Starts the peers that can be started, and notes the version or the absence of each.
fn start_peers(cli: &Cli, groups: &[Group], results: &mut Results) -> Vec<Peer> {
    let mut peers = Vec::new();
    let has_part = |name: &PeerName| groups.iter().flatten().any(|case| name.has_part_in(case));
    for name in cli.peers().into_iter().filter(has_part) {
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
