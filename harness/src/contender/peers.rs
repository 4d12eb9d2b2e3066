//! The libraries that we are compared with, and how each is started.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::python::Python;
use super::raw::Raw;
use super::read::Read;
use super::{Contender, skip};
use crate::case::Case;
use crate::choices::{Cache, Op, Pass, Request, choices};
use crate::machine;
use crate::workload::Workload;

choices!(PeerName {
    Raw = "raw",
    /// Attention from this crate's matmul and softmax
    Composed = "composed",
    /// A plain read of cold weights
    Read = "read",
    Candle = "candle",
    Rten = "rten",
    PyTorch = "pytorch",
    OnnxRuntime = "onnxruntime",
    MxNet = "mxnet",
});

impl PeerName {
    /// The name in results.
    pub fn title(self) -> &'static str {
        match self {
            Self::Raw => "raw oneDNN",
            Self::Composed => "composed",
            Self::Read => "plain read",
            Self::Candle => "candle-nn",
            Self::Rten => "rten-vecmath",
            Self::PyTorch => "PyTorch",
            Self::OnnxRuntime => "ONNX Runtime",
            Self::MxNet => "MXNet",
        }
    }

    /// The harness's own rivals each serve one kind of case, and are not listed beside any other.
    pub fn has_part_in(self, case: &Case) -> bool {
        match self {
            Self::Composed => case.op == Op::Attention,
            Self::Read => case.cache == Cache::Cold,
            _ => true,
        }
    }

    pub fn is_python(self) -> bool {
        matches!(self, Self::PyTorch | Self::OnnxRuntime | Self::MxNet)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Python peers")]
pub struct Interpreters {
    /// The Python that has PyTorch and ONNX Runtime
    #[arg(long, env = "ONEDNN_BENCH_PYTHON", default_value = "python3")]
    python: PathBuf,
    /// Another Python for ONNX Runtime
    #[arg(long, env = "ONEDNN_BENCH_ONNXRUNTIME_PYTHON", value_name = "PYTHON")]
    onnxruntime_python: Option<PathBuf>,
    /// Another Python for MXNet, which needs an old NumPy
    #[arg(long, env = "ONEDNN_BENCH_MXNET_PYTHON", value_name = "PYTHON")]
    mxnet_python: Option<PathBuf>,
}

impl Interpreters {
    fn of(&self, peer: PeerName) -> &Path {
        let own = match peer {
            PeerName::OnnxRuntime => self.onnxruntime_python.as_ref(),
            PeerName::MxNet => self.mxnet_python.as_ref(),
            _ => None,
        };
        own.unwrap_or(&self.python)
    }
}

type Prepare = Box<dyn Fn(&mut Workload) -> Result<Box<dyn Contender>>>;

pub struct Peer {
    pub name: PeerName,
    pub version: String,
    /// The size of its own pool, which is fixed once it has started.
    pool: Option<usize>,
    prepare: Prepare,
}

impl Peer {
    pub fn start(name: PeerName, interpreters: &Interpreters, threads: usize) -> Result<Self> {
        fn boxed<C: Contender + 'static>(
            new: impl Fn(&mut Workload) -> Result<C> + 'static,
        ) -> Prepare {
            Box::new(move |workload| Ok(Box::new(new(workload)?)))
        }

        let own_version = || env!("CARGO_PKG_VERSION").to_owned();
        let (version, pool, prepare) = match name {
            PeerName::Raw => (machine::onednn_version(), None, boxed(Raw::new)),
            #[cfg(feature = "layers")]
            PeerName::Composed => (own_version(), None, boxed(super::composed::Composed::new)),
            PeerName::Read => (own_version(), None, boxed(Read::new)),
            #[cfg(feature = "candle")]
            PeerName::Candle => {
                (locked_version(name.title()), Some(threads), boxed(super::Candle::new))
            }
            #[cfg(feature = "rten")]
            PeerName::Rten => (locked_version(name.title()), None, boxed(super::rten::Rten::new)),
            _ if name.is_python() => {
                let (python, version) = Python::start(name, interpreters.of(name), threads)?;
                (version, Some(threads), boxed(move |workload| python.prepare(workload)))
            }
            _ => return skip(format!("built without `--features {name}`")),
        };
        Ok(Self { name, version, pool, prepare })
    }

    pub fn prepare(&self, workload: &mut Workload) -> Result<Box<dyn Contender>> {
        let case = &workload.case;
        if matches!(case.op, Op::Softmax | Op::LogSoftmax) && case.has_mask_or_attention() {
            return skip("peers run a softmax without masks or attention");
        }
        let has_sum = (self.name, case.op, case.pass) == (PeerName::Raw, Op::Matmul, Pass::Forward);
        if (case.request == Request::Accumulate && !has_sum) || case.callers.get() > 1 {
            return skip("peers run without accumulation or several callers");
        }
        if case.op == Op::Dropout {
            return skip("no peer draws the same mask");
        }
        if self.name != PeerName::Read && case.cache == Cache::Cold {
            return skip("peers run on warm weights");
        }
        if let Some(feature) = raw_feature(case)
            && !matches!(self.name, PeerName::Raw | PeerName::Read)
        {
            return skip(format!("only raw oneDNN is given {feature}"));
        }
        if !case.runs_back_to_back() {
            return skip("peers run without pauses, neighbours or new dims");
        }
        match self.pool {
            Some(threads) if threads != case.thread_count() => {
                skip(format!("its pool has {threads} threads"))
            }
            _ => (self.prepare)(workload),
        }
    }
}

/// What a case has that only oneDNN's own calls bring, in a log or a batch file.
fn raw_feature(case: &Case) -> Option<&'static str> {
    let formats = [case.format, case.y_format(), case.weight_format];
    let has_rare_pooling = matches!(case.op, Op::AveragePoolExcludePadding)
        || (case.op.has_kernel() && case.window.dilation.is_some())
        || (case.op, case.pass) == (Op::MaxPool, Pass::ForwardTraining);
    let has_rare_activation = case.fused.activation.is_some_and(|op| {
        !matches!(op, Op::Relu | Op::Gelu | Op::Silu | Op::Hardswish | Op::Hardsigmoid | Op::Clip)
    });
    let features = [
        case.has_bytes().then_some("bytes"),
        formats.iter().any(|format| format.is_permuted()).then_some("an order of axes"),
        (case.converts() && case.op != Op::Reorder).then_some("a y that is stored unlike x"),
        (case.w_element() != case.element).then_some("weights of another type than x"),
        case.window.end_padding.is_some().then_some("an end-padding"),
        case.has_broadcast_batch().then_some("batches that broadcast"),
        has_rare_pooling.then_some("this kind of pooling"),
        has_rare_activation.then_some("this fused activation"),
    ];
    features.into_iter().flatten().next()
}

#[cfg(any(feature = "candle", feature = "rten"))]
fn locked_version(package: &str) -> String {
    let entry = format!("name = \"{package}\"\nversion = \"");
    let rest = include_str!("../../../Cargo.lock").split_once(&entry);
    rest.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("unknown").to_owned()
}
