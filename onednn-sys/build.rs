//! Links oneDNN and compiles the shim against its headers.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use onednn_vendor::{Source, Toolchain, slim};

fn main() -> ExitCode {
    // Returning the error would print its `Debug` form, with the line breaks escaped.
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some() {
        return Ok(());
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

    slim::check_target()?;
    let toolchain = Toolchain::detect(&out_dir)?;
    let include_dirs = slim::build(&Source::locate(&out_dir)?, &toolchain, &out_dir)?;

    toolchain
        .strict_build(&include_dirs)
        .files(["shim/guarded.cpp", "shim/openmp.cpp"])
        .try_compile("dnnl_rs_shim")?;
    toolchain.link_runtimes()?;

    // Dependents' build scripts read this as DEP_ONEDNN_RS_INCLUDE; the generator as a constant.
    let include_path = env::join_paths(include_dirs)?;
    println!("cargo::metadata=include={}", include_path.display());
    println!("cargo::rustc-env=ONEDNN_INCLUDE={}", include_path.display());
    Ok(())
}
