//! What the compiler must refuse. A `compile_fail` doctest would pass on any error at all.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The library that Cargo put beside this test. With several, the newest has today's source.
fn library(folder: &Path) -> PathBuf {
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libonednn-") && name.ends_with(".rlib")
    };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(is_library)
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap()
}

#[test]
fn each_misuse_fails_to_compile_on_its_line_for_its_reason() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operators/misuse/refused.rs");
    let text = fs::read_to_string(&source).unwrap();
    let marked = text.lines().zip(1..).filter_map(|(text, line)| {
        Some((line, text.rsplit_once(" // ")?.1.strip_prefix('E')?.parse().ok()?))
    });
    let expected: Vec<(usize, usize)> = marked.collect();

    let folder = env::current_exe().unwrap().parent().unwrap().to_owned();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=short"])
        .args(["-Awarnings", "--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .arg(format!("-Ldependency={}", folder.display()))
        .arg(format!("--extern=onednn={}", library(&folder).display()))
        .arg(&source)
        .output()
        .unwrap();
    let messages = String::from_utf8(output.stderr).unwrap();
    let errors = messages.lines().filter_map(|message| {
        let (line, rest) = message.split_once("refused.rs:")?.1.split_once(':')?;
        let code = rest.split_once("error[E").and_then(|(_, code)| code[..4].parse().ok());
        Some((line.parse().unwrap(), code.unwrap_or(0)))
    });
    let mut found = Vec::from_iter(errors);
    found.sort_unstable();
    found.dedup();
    assert_eq!(found, expected, "{messages}");
}
