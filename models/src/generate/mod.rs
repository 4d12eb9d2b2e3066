//! The command `generate`, which prints a decoder's text as it comes.

mod chat;
mod ending;
pub mod sampler;
pub mod text;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::sampler::Sampler;
use self::text::{TextStream, Tokenizer};
use crate::checkpoint::Checkpoint;
use crate::llama::{Config, Llama};
use crate::precision::Precision;

#[derive(clap::Args)]
pub struct Options {
    /// A message to the model
    prompt: String,
    /// Continues the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Stops after this many tokens, if the model has not ended its text
    #[arg(long, value_name = "N", default_value = "512")]
    tokens: NonZeroUsize,
    #[command(flatten)]
    sampling: sampler::Sampling,
}

pub fn run(checkpoint: &Checkpoint, precision: Precision, options: &Options) -> Result<()> {
    let config = Config::read(checkpoint)?;
    let end_tokens = ending::end_tokens(checkpoint)?;
    let tokenizer = Tokenizer::load(checkpoint)?;
    let prompt = encode(checkpoint, &tokenizer, options)?;
    let (len, context) = (prompt.len(), config.context);
    ensure!(len > 0, "the prompt has no tokens, so there is nothing to continue");
    ensure!(
        len < context,
        "the prompt is too long: it has {len} tokens, and the model takes {context} with its answer"
    );
    let limit = options.tokens.get().min(context - len);

    let model = Llama::load(&config, &checkpoint.weights()?, precision)?;
    let mut cache = model.cache(len + limit - 1)?;
    let mut sampler = Sampler::new(&options.sampling);
    if let Some(seed) = sampler.drawn_seed() {
        writeln!(io::stderr(), "note: `--seed {seed}` repeats this text")?;
    }
    let mut text = TextStream::new(&tokenizer, if options.raw { &prompt } else { &[] });
    let mut predict = |tokens: &[u32], tally: &mut Tally| {
        tally.count(tokens.len(), || sampler.choose(&model.logits(tokens, &mut cache)?))
    };

    let (mut reading, mut writing) = (Tally::default(), Tally::default());
    let mut token = predict(&prompt, &mut reading)?;
    while !end_tokens.contains(&token) {
        print(&text.push(token)?)?;
        if writing.tokens + 1 == limit {
            break;
        }
        token = predict(&[token], &mut writing)?;
    }
    print(&(text.finish()? + "\n"))?;

    if !end_tokens.contains(&token) {
        let cause = if len + limit == context { "the model's context" } else { "`--tokens`" };
        writeln!(io::stderr(), "note: the text was cut at {limit} tokens by {cause}")?;
    }
    reading.report("prompt")?;
    Ok(writing.report("decoding")?)
}

fn encode(checkpoint: &Checkpoint, tokenizer: &Tokenizer, options: &Options) -> Result<Vec<u32>> {
    if options.raw {
        tokenizer.encode(&options.prompt)
    } else {
        tokenizer.encode_marked(&chat::render(checkpoint, &options.prompt)?)
    }
}

fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// The tokens that went through the model, and their time. A slow reader of the text adds nothing.
#[derive(Default)]
struct Tally {
    tokens: usize,
    time: Duration,
}

impl Tally {
    fn count<T>(&mut self, tokens: usize, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.time += start.elapsed();
        self.tokens += tokens;
        result
    }

    fn report(&self, name: &str) -> io::Result<()> {
        let (tokens, seconds) = (self.tokens, self.time.as_secs_f64());
        if tokens == 0 {
            return Ok(());
        }
        let rate = tokens as f64 / seconds;
        writeln!(io::stderr(), "{name}: {tokens} tokens in {seconds:.2} s, {rate:.1} tokens/s")
    }
}
