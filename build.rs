//! Lets this package's own programs find an installed oneDNN when they start.
//!
//! Cargo passes linker arguments to no other package, so each one with programs needs these lines.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(onednn_installed)");
    if let Ok(lib_dir) = env::var("DEP_ONEDNN_RS_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{lib_dir}");
        // For the tests that hold only for the slim library.
        println!("cargo::rustc-cfg=onednn_installed");
    }
}
