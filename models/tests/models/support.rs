//! Runs the program, and makes changed copies of a model's folder.

use std::fs;
use std::iter::zip;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};

use onednn::Tensor;
use onednn_models::weights::Weights;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::{TempDir, tempdir};
use walkdir::WalkDir;

pub fn tiny(model: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(model)
}

/// The real model if `MODELS_GOLDEN` names a folder of them, and otherwise the tiny one.
pub fn golden(model: &str) -> PathBuf {
    std::env::var_os("MODELS_GOLDEN").map_or(tiny(model), |real| PathBuf::from(real).join(model))
}

/// A line of a folder's `cases.jsonl`, which `python/pipelines.py` wrote.
#[derive(Deserialize)]
pub struct Case<R> {
    pub changes: Value,
    pub inputs: Vec<String>,
    pub results: Vec<R>,
}

pub fn cases<R: DeserializeOwned>(model: &str) -> Vec<Case<R>> {
    let lines = fs::read_to_string(golden(model).join("cases.jsonl")).unwrap();
    assert!(!lines.is_empty());
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Gives the tensors of a folder's `expected.safetensors` by name.
pub fn expected(model: &str) -> impl Fn(&str) -> Tensor + use<> {
    let file = Weights::open(&golden(model).join("expected.safetensors")).unwrap();
    move |name| file.get(name, file.dims(name).expect(name)).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

/// A size in bytes from the status of a process, or none if it has ended.
pub fn memory_of(process: &Child, field: &str) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(size.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024)
}

pub fn cut(path: &Path) {
    let bytes = fs::read(path).unwrap();
    fs::write(path, &bytes[..bytes.len() * 3 / 4]).unwrap();
}

pub fn program(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_onednn-models"));
    command.args(arguments);
    command
}

pub fn run(arguments: &[&str]) -> Output {
    program(arguments).output().unwrap()
}

/// The standard output and the standard error of a run that succeeded.
#[track_caller]
pub fn streams(output: Output) -> (String, String) {
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
pub fn output_of(arguments: &[&str]) -> String {
    streams(run(arguments)).0
}

#[track_caller]
pub fn assert_failed(output: Output, causes: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{causes:?}: {output:?}");
    assert!(
        causes.iter().all(|cause| message.contains(cause)),
        "{message:?} lacks one of {causes:?}"
    );
}

#[track_caller]
pub fn assert_fails(arguments: &[&str], causes: &[&str]) {
    assert_failed(run(arguments), causes);
}

/// The tolerance is a part of the largest value.
#[track_caller]
pub fn assert_near(name: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let error =
        zip(found, expected).map(|(a, b)| (a - b).abs() / largest).max_by(f32::total_cmp).unwrap();
    println!("{name} is off by {error:.1e}");
    assert!(found.len() == expected.len() && error <= tolerance, "{name} is off by {error:e}");
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| zip(a, b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

/// Each row must have at least this cosine with its counterpart.
#[track_caller]
pub fn assert_aligned(name: &str, found: &[Vec<f32>], expected: &[Vec<f32>], least: f32) {
    let cosines = Vec::from_iter(zip(found, expected).map(|(a, b)| cosine(a, b)));
    let worst = cosines.iter().copied().min_by(f32::total_cmp).unwrap();
    let mean = cosines.iter().sum::<f32>() / cosines.len() as f32;
    println!("{name}: the worst of {} cosines is {worst:.5}, the mean {mean:.5}", cosines.len());
    assert!(found.len() == expected.len() && cosines.iter().all(|&it| it >= least), "{cosines:?}");
    assert_ne!(found, expected, "{name} changes nothing");
}

pub fn numbers(output: &str) -> Vec<f32> {
    output.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path())
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn copy_files(from: &Path, to: &Path) {
    for path in files_in(from) {
        write(&to.join(path.strip_prefix(from).unwrap()), fs::read(&path).unwrap());
    }
}

pub fn copy_of(folder: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    copy_files(folder, copy.path());
    copy
}

/// `changes` has, for each file, settings to merge into it, a list to replace it, or null to delete it.
pub fn changed(folder: &Path, changes: &Value) -> TempDir {
    let copy = copy_of(folder);
    for (file, new) in changes.as_object().unwrap() {
        let path = copy.path().join(file);
        match (new, fs::read(&path)) {
            (Value::Null, _) => fs::remove_file(&path).unwrap(),
            (Value::Object(new), Ok(old)) => {
                let mut merged: Value = serde_json::from_slice(&old).unwrap();
                merged.as_object_mut().unwrap().extend(new.clone());
                write(&path, merged.to_string());
            }
            _ => write(&path, new.to_string()),
        }
    }
    copy
}
