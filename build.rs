//! Lets this package's own programs find an installed oneDNN, and tells its code how it is built.
//!
//! Cargo passes linker arguments to no other package, so `capi` and `harness` use this script too.

use std::env;

const UNOPTIMISED: &str = "\
onednn is built without optimisation, and runs hundreds of times slower. \
Build with --release, or add this to your workspace's Cargo.toml:
    [profile.dev.package.onednn]
    opt-level = 2
    debug = false
    debug-assertions = false
    incremental = false";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(onednn_installed, unoptimised)");
    println!("cargo::rustc-check-cfg=cfg(onednn_runtime, values(any()))");
    // For the tests that hold on one runtime only.
    if let Ok(runtime) = env::var("DEP_ONEDNN_RS_RUNTIME") {
        println!("cargo::rustc-cfg=onednn_runtime=\"{runtime}\"");
    }
    if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimised");
        if env::var("CARGO_PKG_NAME").is_ok_and(|package| package == "onednn") {
            UNOPTIMISED.lines().for_each(|line| println!("cargo::warning={line}"));
        }
    }
    if let Ok(lib_dir) = env::var("DEP_ONEDNN_RS_LIB_DIR") {
        if env::var_os("CARGO_CFG_UNIX").is_some() {
            println!("cargo::rustc-link-arg=-Wl,-rpath,{lib_dir}");
        }
        // For the tests that hold only for the slim library.
        println!("cargo::rustc-cfg=onednn_installed");
    }
}
