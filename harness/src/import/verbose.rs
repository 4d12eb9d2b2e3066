//! The logs that oneDNN writes under `ONEDNN_VERBOSE=1`, with other output between their lines.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail, ensure};
use onednn_timing::logs::Tally;

use super::Found;
use super::call::{Bias, Call, Direction, Memory, number, short_algorithm};
use crate::settings::Settings;
use crate::suite::Suite;

/// Each line starts with one of these.
const MARKS: [&str; 2] = ["onednn_verbose,", "dnnl_verbose,"];

/// An execution, from its engine to its time.
struct Record<'a> {
    is_graph: bool,
    fields: Vec<&'a str>,
}

/// Whether a line starts as oneDNN's do, which no row of a table can.
pub fn starts_a_line(text: &str) -> bool {
    text.lines().any(|line| MARKS.iter().any(|mark| line.starts_with(mark)))
}

/// Whether there is a line of oneDNN's, if only after a prefix that a launcher or a logger added.
pub fn is_anywhere_in(text: &str) -> bool {
    MARKS.iter().any(|mark| text.contains(mark))
}

pub fn read(name: &str, text: &str, overrides: &Settings) -> Result<Suite> {
    let (mut calls, mut index_of) = (Vec::<Found>::new(), HashMap::new());
    for (line, number) in text.lines().zip(1..) {
        // A line that was cut off runs into the next.
        let records = MARKS.iter().flat_map(|mark| line.split(mark).skip(1));
        for record in records.filter_map(Record::find) {
            let (text, logged) = (record.text(), record.tally());
            let index = *index_of.entry(text.clone()).or_insert_with(|| {
                let (place, call) = (format!("line {number}"), record.call());
                calls.push(Found { place, text, name: None, call, logged: Some(Tally::default()) });
                calls.len() - 1
            });
            calls[index].logged.iter_mut().for_each(|tally| *tally += logged);
        }
    }
    ensure!(
        !calls.is_empty(),
        "the log has no call: only ONEDNN_VERBOSE=1 or above writes them, and only if oneDNN ran"
    );
    let whole = calls.iter().filter_map(|call| call.logged).sum();
    let mut suite = super::suite(name, calls.into_iter(), overrides);
    suite.logs.insert(name.to_owned(), whole);
    Ok(suite)
}

impl<'a> Record<'a> {
    /// The engine, the primitive, its implementation, direction, tensors, attributes, further
    /// settings and problem stand before the time.
    const TIME: usize = 8;

    /// Takes what follows the mark. A version, a timestamp and a component may stand before `exec`.
    fn find(text: &'a str) -> Option<Self> {
        let mut fields = Vec::from_iter(text.split(',').map(str::trim));
        let start = fields.iter().take(5).position(|&field| field == "exec")?;
        let is_graph = fields.drain(..=start).any(|field| field == "graph");
        Some(Self { is_graph, fields })
    }

    /// What tells this call from any other.
    fn text(&self) -> String {
        let end = if self.is_graph { self.fields.len().saturating_sub(1) } else { Self::TIME };
        self.fields[..end.min(self.fields.len())].join(",")
    }

    /// A program whose locale has a decimal comma writes the milliseconds with one.
    fn seconds(&self) -> Option<f64> {
        let time = self.fields.get(Self::TIME..)?.join(".");
        let time: f64 = time.trim_end_matches('.').split_whitespace().next()?.parse().ok()?;
        (0.0..1e12).contains(&time).then_some(time / 1e3)
    }

    /// A partition's time holds that of its primitives, which have lines of their own.
    fn tally(&self) -> Tally {
        Tally { calls: 1, seconds: self.seconds().filter(|_| !self.is_graph).unwrap_or(0.0) }
    }

    fn call(&self) -> Result<Call> {
        ensure!(
            !self.is_graph,
            "a partition of the graph API: only its primitives that have lines are timed"
        );
        let Some(&[engine, primitive, _, direction, tensors, attributes, settings, problem]) =
            self.fields.first_chunk()
        else {
            bail!("the line is cut short");
        };
        ensure!(!engine.contains("gpu"), "it ran on a GPU");
        let mut call = Call {
            primitive: primitive.to_owned(),
            direction: match direction {
                "undef" | "forward_inference" => Direction::Inference,
                "forward_training" => Direction::Training,
                "backward_data" => Direction::BackwardData,
                "backward_weights" => Direction::BackwardWeights,
                "backward" => Direction::Backward,
                other => bail!("the direction {other:?} is unknown"),
            },
            problem: problem.to_owned(),
            ..Call::default()
        };
        tensors.split_whitespace().try_for_each(|tensor| add_tensor(&mut call, tensor))?;
        // OpenVINO ends the attributes with one of its own, and no blank. It says that x becomes bytes
        // on the way, as it does for our compressed weights.
        let attributes = attributes.split("src_dyn_quant").next().unwrap_or("");
        for attribute in attributes.split_whitespace() {
            let (name, value) = attribute.split_once(':').unwrap_or((attribute, ""));
            call.attributes.set(name.trim_start_matches("attr-"), value)?;
        }
        for (name, value) in settings.split_whitespace().filter_map(|it| it.split_once(':')) {
            match name {
                "alg" => call.algorithm = short_algorithm(value),
                "alpha" => call.alpha = number(name, value)?,
                "p" => call.power = number(name, value)?,
                "axis" => call.axis = number(name, value)?,
                "flags" => call.flags = value.to_owned(),
                _ => {}
            }
        }
        Ok(call)
    }
}

/// Reads `src:f32:a:blocked:acdb::f0`, or `src_f32:a:blocked:acdb:f0` as it was before oneDNN 3.6.
fn add_tensor(call: &mut Call, text: &str) -> Result<()> {
    let (text, mask) = text.split_once("_mask").map_or((text, None), |(it, mask)| (it, Some(mask)));
    let mut fields = Vec::from_iter(text.split(':'));
    let are_properties = |field: &&str| field.chars().all(|c| "apo0".contains(c));
    if fields.get(1).is_some_and(are_properties) {
        // The name of a type may hold an underscore too, as f8_e4m3 does.
        let end = fields[0].find("_f8_").or(fields[0].find("_f4_")).or(fields[0].rfind('_'));
        let (role, data_type) = fields[0].split_at(end.unwrap_or(0));
        fields.splice(..1, [role, data_type.trim_start_matches('_')]);
    }
    let ([role, data_type, properties, kind], rest) =
        fields.split_first_chunk().with_context(|| format!("{text:?} describes no tensor"))?;
    if *data_type == "undef" {
        return Ok(());
    }
    ensure!(*kind != "sparse", "no case has sparse tensors");
    let memory = Memory {
        data_type: (*data_type).to_owned(),
        tag: rest.first().filter(|_| *kind == "blocked").map(|&tag| tag.to_owned()),
        is_chosen: properties.contains('a') || *kind != "blocked",
        has_strides: rest.get(1).is_some_and(|strides| strides.starts_with(char::is_numeric)),
        has_sums: rest.iter().any(|extra| extra.starts_with("s8m") || extra.starts_with("zpm")),
    };
    match *role {
        "src" | "data" => call.sources.push(memory),
        "wei" => call.weights = Some(memory),
        "dst" => call.destination = Some(memory),
        "bia" => {
            call.bias = Some(Bias { mask: mask.map(|mask| number("a mask", mask)).transpose()? })
        }
        // Statistics, workspaces and gradients follow from the others.
        _ => {}
    }
    Ok(())
}
