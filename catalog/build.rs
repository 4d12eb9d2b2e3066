//! Lists the Python files, so that a new operator's file is embedded by being there.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=python");
    let mut entries = Vec::new();
    for folder in ["", "support/"] {
        for file in fs::read_dir(Path::new("python").join(folder))? {
            if let Some(stem) = file?.file_name().to_string_lossy().strip_suffix(".py") {
                let path = format!(r#"env!("CARGO_MANIFEST_DIR"), "/python/{folder}{stem}.py""#);
                entries.push(format!(r#"("{folder}{stem}", include_str!(concat!({path})))"#));
            }
        }
    }
    entries.sort();
    let list = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join("python.rs");
    fs::write(list, format!("&[{}]", entries.join(",\n")))
}
