//! Lets this package's own programs find an installed oneDNN when they start.
//!
//! Cargo passes linker arguments to no other package, so each one with programs needs these lines.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(lib_dir) = env::var("DEP_ONEDNN_RS_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{lib_dir}");
    }
}
