//! Times the models beside their peers. Each contender is a process, and they take turns.

mod case;
mod contender;
mod reading;
mod steps;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
pub use case::Case;
use case::{FORMS, Work};
use contender::Contender;
use onednn_timing::baseline::Baseline;
use onednn_timing::destination::Destination;
use onednn_timing::results::{Machine, Outcome, PeerResult, Results, Row, Step, UNKNOWN};
use onednn_timing::rounds::Rounds;
use onednn_timing::spread::{Spread, median, ratios};
pub use steps::serve;

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/peer.py");
const OURS: &str = "onednn";

/// The growth of a whole step, against the yardstick, that counts as noise.
const TOLERANCE_PERCENT: u16 = 25;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "CASE", help = FORMS, default_values = ["resnet-1", "resnet-16", "minilm-1x16", "minilm-8x128", "inception-64"])]
    cases: Vec<Case>,
    /// A Python with the packages of models/python/requirements.txt; without it, no peer runs
    #[arg(long)]
    python: Option<PathBuf>,
    /// Runs only the peers whose names start so, such as openvino
    #[arg(
        long,
        value_name = "NAME",
        requires = "python",
        default_value = "",
        hide_default_value = true
    )]
    peer: Vec<String>,
    /// The turns that each contender takes
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Saves the results, unless they are slower than the baseline
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Fails if a case, or a kind of layer in it, is slower than in these saved results
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let threads = onednn::Context::global()?.threads();
    for case in &options.cases {
        let (name, peers) = (&case.name, case.peers().join(", "));
        let has_peer = options.python.is_none() || chosen_peers(case, options).next().is_some();
        ensure!(has_peer, "`--peer` names none of the peers of {name}, which are {peers}");
    }
    let baseline = read_baseline(options, threads)?;
    // The results may replace the baseline, so no file counts as in use.
    let json = options.json.as_ref().map(|path| Destination::reserve(path, &mut Vec::new()));
    let json = json.transpose()?;

    let (mut results, mut slowdowns) = (Results::new(Machine::this_one(UNKNOWN, threads)), vec![]);
    for case in &options.cases {
        writeln!(io::stdout(), "{} on {threads} threads", case.name)?;
        let measure = || measure(case, options, threads).map(|row| vec![row]);
        let mut rows = measure()?;
        if let Some(baseline) = &baseline {
            slowdowns.extend(baseline.confirm(&mut rows, measure)?.iter().map(ToString::to_string));
        }
        rows.iter().try_for_each(|row| print(case, row))?;
        results.rows.extend(rows);
    }
    // The verdict comes first, so that a slower run never becomes its own baseline.
    ensure!(slowdowns.is_empty(), "slower than the baseline:\n{}", slowdowns.join("\n"));
    json.map_or(Ok(()), |json| results.write(&json))
}

/// Refuses a baseline against which one of the cases could never fail.
fn read_baseline(options: &Options, threads: usize) -> Result<Option<Baseline>> {
    let Some(path) = &options.baseline else { return Ok(None) };
    let baseline = Baseline::read(path, TOLERANCE_PERCENT)?;
    let its_threads = baseline.results.machine.threads;
    ensure!(its_threads == threads, "the baseline ran on {its_threads} threads, not {threads}");
    for name in options.cases.iter().map(|case| &case.name) {
        ensure!(baseline.row(name, threads).is_some(), "the baseline has no time for {name}");
    }
    Ok(Some(baseline))
}

fn chosen_peers(case: &Case, options: &Options) -> impl Iterator<Item = &'static str> {
    let is_chosen = |peer: &&str| options.peer.iter().any(|start| peer.starts_with(start));
    case.peers().iter().copied().filter(is_chosen)
}

fn measure(case: &Case, options: &Options, threads: usize) -> Result<Row> {
    let start = |name, case: &str, flags: &[&str]| {
        let mut command = Command::new(env::current_exe()?);
        Contender::start(name, command.args(["serve", case]).args(flags))
    };
    let mut contenders = vec![start("yardstick", "yardstick", &[])?, start(OURS, &case.name, &[])?];
    if case.is_bound_by_memory() {
        contenders.push(start("plain-read", &case.name, &["--read"])?);
    }
    if let Some(python) = &options.python {
        for peer in chosen_peers(case, options) {
            let arguments = [PEER, peer, &case.name, &threads.to_string()];
            contenders.push(Contender::start(peer, Command::new(python).args(arguments))?);
        }
    }
    for index in Rounds::exactly(options.rounds.into()).turns(contenders.len()) {
        contenders[index].take_turn()?;
    }

    let (yardstick, ours, peers) = (&contenders[0], &contenders[1], &contenders[2..]);
    let peak = |it: &Contender| Ok((it.name.to_owned(), it.peak_mebibytes()?));
    let step = Step {
        products: median(ratios(&ours.times(), &yardstick.times())),
        shares: ours.shares(),
        peak_mebibytes: contenders[1..].iter().map(peak).collect::<Result<_>>()?,
    };
    let result = |peer: &Contender| PeerResult {
        name: peer.name.to_owned(),
        outcome: Outcome::correct(peer.name, &peer.times()),
        speedup: Spread::of(ratios(&peer.times(), &ours.times())),
    };
    let row = Row::new(case.name.clone(), threads, Outcome::correct(OURS, &ours.times()));
    Ok(Row { peers: peers.iter().map(result).collect(), step: Some(step), ..row })
}

fn print(case: &Case, row: &Row) -> Result<()> {
    let Step { products, shares, peak_mebibytes } = row.step.as_ref().context("no model ran")?;
    let median = |spread: Option<Spread>| spread.map_or(f64::NAN, |spread| spread.median);
    let mut out = io::stdout().lock();
    let mut print_contender = |name: &str, outcome: &Outcome, over_ours: f64| {
        let (time, peak) = (median(outcome.seconds()) * 1e3, peak_mebibytes[name]);
        write!(out, "  {name:30} {time:9.2} ms {over_ours:6.2}× ours {peak:6} MiB")?;
        if let Work::Generating { new, .. } = case.work {
            write!(out, " {:9.1} tokens/s", new as f64 * 1e3 / time)?;
        }
        writeln!(out)
    };
    print_contender(OURS, &row.ours, 1.0)?;
    for peer in &row.peers {
        print_contender(&peer.name, &peer.outcome, median(peer.speedup))?;
    }
    let yardstick = "products of 1024x1024 matrices";
    writeln!(out, "  ours takes as long as {products:.2} {yardstick}, in these parts:")?;
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    for (lap, share) in shares {
        writeln!(out, "    {lap:28} {:9.1} %", share * 100.0)?;
    }
    Ok(writeln!(out)?)
}
