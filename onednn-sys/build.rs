//! Picks a oneDNN, links it, and compiles the shim against its headers.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[cfg(feature = "full")]
use onednn_vendor::full as bundled;
use onednn_vendor::installed::{self, Prefix};
#[cfg(not(feature = "full"))]
use onednn_vendor::slim as bundled;
use onednn_vendor::{Library, Origin, Runtime};

const BUNDLED_RUNTIME: Runtime = if cfg!(feature = "rayon") {
    Runtime::Rayon
} else if cfg!(feature = "_workers") && !cfg!(feature = "openmp") {
    Runtime::Workers
} else {
    Runtime::OpenMp
};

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
    println!("cargo::rustc-check-cfg=cfg(onednn_slim, onednn_installed)");
    println!("cargo::rustc-check-cfg=cfg(onednn_runtime, values(any()))");
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some() {
        return Ok(());
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let library = link_onednn(&out_dir)?;
    compile_shim(&library)?;
    publish(&library)
}

fn link_onednn(out_dir: &Path) -> onednn_vendor::Result<Library> {
    match Prefix::from_environment()? {
        Some(prefix) => installed::link(&prefix, out_dir),
        None if cfg!(feature = "system") => {
            installed::link(&Prefix::from_compiler(out_dir)?, out_dir)
        }
        None => bundled::build(BUNDLED_RUNTIME, out_dir),
    }
}

fn compile_shim(library: &Library) -> Result<(), Box<dyn Error>> {
    let mut shim = library.toolchain.strict_build(&library.include_dirs);
    shim.files(["shim/guarded.cpp", "shim/version.cpp"]);
    shim.file(match library.toolchain.runtime() {
        Runtime::OpenMp => "shim/openmp.cpp",
        Runtime::Rayon | Runtime::Workers => "shim/threadpool.cpp",
        Runtime::Sequential => "shim/sequential.cpp",
    });
    if library.origin != Origin::Slim {
        shim.file("shim/public_call.cpp");
    }
    Ok(shim.try_compile("dnnl_rs_shim")?)
}

/// Dependents' build scripts get the metadata as `DEP_ONEDNN_RS_*`. The rest is for this package's
/// tests and its generator.
fn publish(library: &Library) -> Result<(), Box<dyn Error>> {
    let include_path = env::join_paths(&library.include_dirs)?;
    println!("cargo::metadata=include={}", include_path.display());
    println!("cargo::rustc-env=ONEDNN_INCLUDE={}", include_path.display());

    let runtime = library.toolchain.runtime().name();
    println!("cargo::metadata=runtime={runtime}");
    println!("cargo::rustc-cfg=onednn_runtime=\"{runtime}\"");

    match &library.origin {
        Origin::Slim => println!("cargo::rustc-cfg=onednn_slim"),
        Origin::Full => {}
        Origin::Installed { lib_dir } => {
            println!("cargo::metadata=lib_dir={}", lib_dir.display());
            println!("cargo::rustc-cfg=onednn_installed");
            if env::var_os("CARGO_CFG_UNIX").is_some() {
                println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib_dir.display());
            }
        }
    }
    Ok(())
}
