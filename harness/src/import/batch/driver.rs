//! benchdnn's drivers, their options, and the call that one choice of options makes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result, bail, ensure};

use crate::import::call::{Bias, Call, Direction, Memory, number, short_algorithm};
use crate::import::descriptor::dims;

#[derive(Clone, Copy)]
pub struct Driver {
    name: &'static str,
    /// Its name in a log.
    primitive: &'static str,
    /// Those that it takes beside the attributes. A driver that makes no case has none, and takes any.
    options: &'static str,
    algorithm: &'static str,
}

const fn bound(
    name: &'static str,
    primitive: &'static str,
    algorithm: &'static str,
    options: &'static str,
) -> Driver {
    Driver { name, primitive, options, algorithm }
}

#[rustfmt::skip]
const BOUND: [Driver; 17] = [
    bound("binary", "binary", "add", "sdt ddt stag dtag alg inplace"),
    bound("bnorm", "batch_normalization", "", "dir dt tag strides flags mb inplace check-alg debug-check-ws"),
    bound("concat", "concat", "", "sdt ddt stag dtag axis"),
    bound("conv", "convolution", "", "dir dt cfg bia-dt stag wtag dtag strides alg mb"),
    bound("deconv", "deconvolution", "", "dir dt cfg bia-dt stag wtag dtag strides alg mb"),
    bound("eltwise", "eltwise", "relu", "dir dt tag alg alpha beta mb inplace"),
    bound("gnorm", "group_normalization", "", "dir dt tag flags mb inplace check-alg"),
    bound("ip", "inner_product", "", "dir dt cfg bia-dt stag wtag dtag mb"),
    bound("lnorm", "layer_normalization", "", "dir dt tag stat-tag ss-dt flags inplace"),
    bound("matmul", "matmul", "", "dt cfg bia-dt bia-mask stag wtag dtag strides runtime-dims-masks encoding grouped"),
    bound("pool", "pooling", "max", "dir dt cfg tag alg mb"),
    bound("prelu", "prelu", "", "dir sdt stag"),
    bound("reduction", "reduction", "sum", "sdt ddt stag dtag alg p eps"),
    bound("reorder", "reorder", "", "sdt ddt stag dtag strides oflag runtime-dim-mask cross-engine def-scales"),
    bound("resampling", "resampling", "nearest", "dir sdt ddt tag alg mb"),
    bound("softmax", "softmax", "softmax", "dir dt sdt ddt tag stag dtag alg axis mb inplace"),
    bound("sum", "sum", "", "sdt ddt stag dtag scales inplace"),
];

const UNBOUND: &str = "augru brgemm graph lrn rnn sdpa shuffle zeropad";

/// These say how benchdnn checks, times and reports, and not what it runs.
const OF_BENCHDNN: &str = "allow-enum-tags-only attr-same-pd-check canonical check-ref-impl \
    cpu-isa-hints ctx-exe ctx-init engine execution-mode fast-ref fast-ref-gpu fix-times-per-prb \
    global-impl global-skip-impl impl max-ms-per-prb mem-check memory-kind mode mode-modifier \
    num-streams perf-template repeats-per-prb skip-impl stream-kind summary verbose";

/// Any driver takes these. A case lacks them, and its row says so.
const HINTS: [&str; 1] = ["cold-cache"];

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|own| own == name)
}

pub fn steers_benchdnn(option: &str) -> bool {
    lists(OF_BENCHDNN, option)
        || option.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok())
}

/// One value for each option that is set.
type Chosen<'a> = BTreeMap<&'a str, &'a str>;

impl Driver {
    pub fn named(name: &str) -> Option<Self> {
        let unbound = UNBOUND.split(' ').map(|name| bound(name, name, "", ""));
        BOUND.into_iter().chain(unbound).find(|driver| driver.name == name)
    }

    /// benchdnn's own files lie in a folder with the driver's name, and most have it in theirs too.
    pub fn named_by(path: &Path) -> Option<Self> {
        let folder = path.parent().and_then(Path::file_name).and_then(|name| name.to_str());
        let mut words = path.file_name()?.to_str()?.split(['_', '-', '.']);
        folder.and_then(Self::named).or_else(|| words.find_map(Self::named))
    }

    pub fn is_bound(self) -> bool {
        !self.options.is_empty()
    }

    pub fn expect_option(self, name: &str) -> Result<()> {
        let is_common = name.starts_with("attr-") || HINTS.contains(&name);
        ensure!(
            !self.is_bound() || is_common || lists(self.options, name),
            "the driver {self} takes no --{name}: it has {}",
            self.options.replace(' ', ", ")
        );
        Ok(())
    }

    pub fn call(self, options: &Chosen<'_>, problem: &str) -> Result<Call> {
        ensure!(self.is_bound(), "this library has no {self}");
        let option = |name: &str| options.get(name).copied();
        let has_weights = matches!(self.name, "conv" | "deconv" | "ip");
        let direction = option("dir").unwrap_or(if has_weights { "FWD_B" } else { "FWD_D" });
        let direction = direction.to_uppercase();
        let has_bias = match option("bia-dt") {
            Some(data_type) if data_type != "undef" => true,
            _ => has_weights && direction.ends_with('B'),
        };
        let mask =
            (self.name == "matmul").then(|| number("bia_mask", option("bia-mask").unwrap_or("2")));
        let mut call = Call {
            primitive: self.primitive.to_owned(),
            direction: match direction.as_str() {
                "FWD_I" => Direction::Inference,
                "FWD_B" | "FWD_D" => Direction::Training,
                "BWD_D" => Direction::BackwardData,
                "BWD_W" | "BWD_WB" => Direction::BackwardWeights,
                "BWD_DW" => Direction::Backward,
                other => bail!("the direction {other} is unknown"),
            },
            bias: has_bias.then_some(Bias { mask: mask.transpose()? }),
            is_in_place: option("inplace")
                .is_some_and(|it| it.eq_ignore_ascii_case("true") || it == "1"),
            algorithm: short_algorithm(option("alg").unwrap_or(self.algorithm)),
            alpha: number("alpha", option("alpha").unwrap_or("0"))?,
            power: number("p", option("p").unwrap_or("1"))?,
            axis: number("axis", option("axis").unwrap_or("1"))?,
            flags: option("flags").unwrap_or("").to_uppercase(),
            batch_size: Some(number("mb", option("mb").unwrap_or("0"))?).filter(|&size| size > 0),
            problem: problem.to_owned(),
            ..Call::default()
        };
        self.add_tensors(&mut call, options)?;
        for (&name, &value) in options {
            let is_set = value.contains(|c| !"0:".contains(c));
            match name {
                "encoding" | "grouped" if is_set => bail!("no case has sparse or grouped tensors"),
                "scales" if value.split(':').all(|scale| scale.parse() == Ok(1.0)) => {}
                "cold-cache" if value == "none" => {}
                "scales" | "oflag" | "cold-cache" | "runtime-dims-masks" | "runtime-dim-mask"
                    if is_set =>
                {
                    call.attributes.hints.push(format!("--{name}={value}"));
                }
                _ => name
                    .strip_prefix("attr-")
                    .map_or(Ok(()), |name| call.attributes.set(name, value))?,
            }
        }
        Ok(call)
    }

    fn add_tensors(self, call: &mut Call, options: &Chosen<'_>) -> Result<()> {
        let list =
            |name: &str| Vec::from_iter(options.get(name).into_iter().flat_map(|it| it.split(':')));
        let types = options.get("cfg").map_or(Ok(list("dt")), |&cfg| configuration(cfg))?;
        let (tags, strides) = (list("tag"), list("strides"));
        // Of a list that is too short, the last value stands for the rest.
        let nth = |list: &[&'_ str], index: usize| {
            list.get(index).or(list.last()).map(|it| it.to_string())
        };
        let memory = |data_type: Option<String>, tag: Option<String>, strides: Option<&&str>| {
            let strides =
                strides.filter(|it| !it.is_empty()).map(|it| tag_of_strides(it)).transpose()?;
            let has_strides = strides.is_some();
            let tag = strides.or(tag).filter(|tag| !["any", "undef"].contains(&tag.as_str()));
            let data_type = data_type.unwrap_or_else(|| "f32".to_owned()).to_lowercase();
            anyhow::Ok(Memory {
                data_type,
                is_chosen: tag.is_none(),
                tag,
                has_strides,
                has_sums: false,
            })
        };

        let (source_types, source_tags) = (list("sdt"), list("stag"));
        let sources = match self.name {
            "sum" => source_types.len().max(source_tags.len()).max(2),
            "binary" | "concat" => call.problem.split(':').count(),
            _ => 1,
        };
        for index in 0..sources {
            let data_type = nth(&source_types, index).or(nth(&types, 0));
            let tag = nth(&source_tags, index).or(nth(&tags, 0));
            call.sources.push(memory(data_type, tag, strides.first())?);
        }
        let has_weights = lists(self.options, "wtag");
        if has_weights {
            call.weights = Some(memory(nth(&types, 1), nth(&list("wtag"), 0), strides.get(1))?);
        }
        let last = 1 + usize::from(has_weights);
        let data_type = nth(&list("ddt"), 0).or(nth(&types, last));
        let tag = nth(&list("dtag"), 0).or(nth(&tags, last));
        call.destination = (self.name != "prelu")
            .then(|| memory(data_type, tag, strides.get(last)))
            .transpose()?;
        Ok(())
    }
}

/// Parts the types that `--cfg` joins, as in `u8s8f32`.
fn configuration(text: &str) -> Result<Vec<&str>> {
    let (mut rest, mut types) = (text.trim_end_matches("_wino"), Vec::new());
    while !rest.is_empty() {
        let known = ["f32", "f64", "bf16", "f16", "s32", "s8", "u8"];
        let next = known.into_iter().find(|name| rest.starts_with(name));
        let next = next.with_context(|| format!("the configuration {text} is unknown"))?;
        rest = &rest[next.len()..];
        types.push(next);
    }
    Ok(types)
}

/// The order of the axes that have these strides.
fn tag_of_strides(text: &str) -> Result<String> {
    let mut axes = Vec::from_iter(('a'..='z').zip(dims(text)?.remove(0)));
    axes.sort_by_key(|&(_, stride)| Reverse(stride));
    Ok(axes.into_iter().map(|(letter, _)| letter).collect())
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::named(text).with_context(|| {
            format!("expected one of {}", BOUND.map(|driver| driver.name).join(", "))
        })
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
