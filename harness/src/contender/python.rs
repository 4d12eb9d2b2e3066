//! The peers that run in Python. `python/worker.py` is the other end.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::worker::Worker;
use super::{Contender, PeerName, Turn};
use crate::choices::Weights;
use crate::memory::Slot;
use crate::threads;
use crate::workload::Workload;

const WORKER: &[(&str, &str)] =
    embed!("../../python/", ".py": "worker", "peer_pytorch", "peer_onnxruntime", "peer_mxnet");

#[derive(Clone)]
pub struct Python {
    worker: Rc<RefCell<Worker>>,
    threads: usize,
}

impl Python {
    /// Starts a worker, and returns it with the version of its library.
    pub fn start(peer: PeerName, interpreter: &Path, threads: usize) -> Result<(Self, String)> {
        let folder = tempfile::tempdir()?;
        // The catalog imports every file of its folder, so it lies apart from the peers' files.
        let catalog = folder.path().join("catalog");
        fs::create_dir_all(catalog.join("support"))?;
        for (place, files) in [(folder.path(), WORKER), (&catalog, onednn_catalog::PYTHON)] {
            for (name, source) in files {
                fs::write(place.join(name).with_extension("py"), source)?;
            }
        }
        let mut command = Command::new(interpreter);
        command.arg(folder.path().join("worker.py"));
        command
            .envs(["OMP_NUM_THREADS", "MKL_NUM_THREADS"].map(|name| (name, threads.to_string())));
        let worker = Rc::new(RefCell::new(Worker::spawn(&mut command)?));
        let python = Self { worker, threads };
        let version = python.ask(json!({ "load": peer }))?;
        Ok((python, version))
    }

    pub fn prepare(&self, workload: &mut Workload) -> Result<PythonCall> {
        #[derive(Deserialize)]
        struct Prepared {
            id: u64,
            implementation: String,
        }

        let describe = |slots: &[Slot]| -> Vec<Value> {
            let slot = |Slot { offset, layout, data_type, format, name, .. }: &Slot| {
                json!({
                    "offset": offset,
                    "dims": layout.dims(),
                    "strides": layout.strides(),
                    "element": data_type.to_string(),
                    "format": format,
                    "role": name.to_string(),
                })
            };
            slots.iter().map(slot).collect()
        };
        let case = &workload.case;
        let Prepared { id, implementation } = self.ask(json!({ "prepare": {
            "op": case.op.catalog_name(),
            "settings": case.catalog_settings(),
            "pass": case.pass,
            "element": case.element,
            "is_layer": case.op.row().is_layer,
            "kernel": case.window_sizes(|axis| axis.kernel),
            "stride": case.window_sizes(|axis| axis.stride),
            "padding": case.window_sizes(|axis| axis.before),
            "dilation": case.window_sizes(|axis| axis.dilation),
            "activation": case.fused.activation,
            "is_packed": case.weights == Weights::Packed,
            "refill": workload.refill(),
            "threads": self.threads,
            "memory": workload.memory.path(),
            "inputs": describe(&workload.aliased_inputs()),
            "outputs": describe(&workload.outputs),
        }}))?;
        Ok(PythonCall { python: self.clone(), id, implementation })
    }

    fn ask<T: DeserializeOwned + Send + Sync>(&self, request: Value) -> Result<T> {
        let worker = &mut *self.worker.borrow_mut();
        threads::while_parked(self.threads, || worker.ask(&request))
    }
}

pub struct PythonCall {
    python: Python,
    id: u64,
    implementation: String,
}

impl Contender for PythonCall {
    fn implementation(&self) -> &str {
        &self.implementation
    }

    fn run(&mut self, _: &mut Workload, turn: Turn) -> Result<Duration> {
        let nanoseconds = self.python.ask(json!({ "run": self.id, "turn": turn }))?;
        Ok(Duration::from_nanos(nanoseconds))
    }

    /// The worker refills by itself: were it stopped between calls, each would find its threads asleep.
    fn take_turn(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        self.run(workload, turn)
    }

    fn deliver(&mut self, _: &mut Workload) -> Result<()> {
        self.python.ask(json!({ "deliver": self.id }))
    }
}

impl Drop for PythonCall {
    fn drop(&mut self) {
        // A worker that cannot answer has ended, and holds no memory.
        let _ = self.python.ask::<()>(json!({ "release": self.id }));
    }
}
