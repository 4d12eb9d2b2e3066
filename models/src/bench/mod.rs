//! Times the models beside their peers. Each contender is a process, and they take turns.

mod cases;
mod contender;
mod results;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
pub use cases::{Case, serve};
use contender::{Contender, total};
use results::{Figures, Results, Timing, median};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/peer.py");

/// A slowdown counts only if it shows in so many measurements in a row.
const ATTEMPTS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "CASE", default_values = ["resnet-1", "resnet-16", "minilm-1x16", "minilm-8x128", "inception-64"])]
    cases: Vec<Case>,
    /// A Python with the packages of models/python/requirements.txt; without it, no peer runs
    #[arg(long)]
    python: Option<PathBuf>,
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
    let mut results = Results::new(onednn::Context::global()?.threads());
    let baseline = options.baseline.as_deref().map(Results::read).transpose()?;
    if let Some(Results { threads, cases, .. }) = &baseline {
        ensure!(
            *threads == results.threads,
            "the baseline ran on {threads} threads, not {}",
            results.threads
        );
        for name in options.cases.iter().map(|case| case.name()) {
            ensure!(cases.contains_key(&name), "the baseline has no time for {name}");
        }
    }
    let mut slowdowns = Vec::new();
    for &case in &options.cases {
        let name = case.name();
        writeln!(io::stdout(), "{name} on {} threads", results.threads)?;
        let timing = measure(case, options, results.threads)?;
        writeln!(io::stdout(), "{timing}")?;
        if let Some(old) = baseline.as_ref().map(|baseline| &baseline.cases[&name]) {
            let mut slower = timing.slowdowns_since(old);
            for _ in 1..ATTEMPTS {
                if !slower.is_empty() {
                    let again = measure(case, options, results.threads)?.slowdowns_since(old);
                    slower.retain(|lap, _| again.contains_key(lap));
                }
            }
            slowdowns.extend(
                slower
                    .iter()
                    .map(|(lap, growth)| format!("{name}: {lap} (+{:.0}%)", growth * 100.0)),
            );
        }
        results.cases.insert(name, timing);
    }
    // First, so that a slower run never becomes its own baseline.
    ensure!(slowdowns.is_empty(), "slower than the baseline:\n{}", slowdowns.join("\n"));
    options.json.as_deref().map_or(Ok(()), |path| results.write(path))
}

fn measure(case: Case, options: &Options, threads: usize) -> Result<Timing> {
    let ours = |name, case: Case| {
        Contender::start(name, Command::new(env::current_exe()?).args(["serve", &case.name()]))
    };
    let mut contenders = vec![ours("yardstick", Case::Yardstick)?, ours("onednn", case)?];
    if let Some(python) = &options.python {
        for peer in case.peers() {
            let arguments = [PEER, peer, &case.name(), &threads.to_string()];
            contenders.push(Contender::start(peer, Command::new(python).args(arguments))?);
        }
    }
    // In a fixed order, each would always inherit the caches and clocks of the same other.
    let (mut order, mut random) =
        (Vec::from_iter(0..contenders.len()), fastrand::Rng::with_seed(0));
    for _ in 0..options.rounds {
        random.shuffle(&mut order);
        order.iter().try_for_each(|&index| contenders[index].take_turn())?;
    }

    let (yardstick, ours) = (&contenders[0], &contenders[1]);
    let figures = |contender: &Contender| {
        anyhow::Ok(Figures {
            name: contender.name.to_owned(),
            seconds: contender.seconds(),
            over_ours: contender.time_over(ours),
            peak_mebibytes: contender.peak_mebibytes()?,
        })
    };
    let share =
        |lap: &String| (lap.clone(), median(ours.turns.iter().map(|laps| laps[lap] / total(laps))));
    Ok(Timing {
        contenders: contenders[1..].iter().map(figures).collect::<Result<_>>()?,
        yardsticks: ours.time_over(yardstick),
        shares: ours.turns[0].keys().map(share).collect(),
    })
}
