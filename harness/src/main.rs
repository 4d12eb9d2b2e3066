//! `onednn-bench`: checks and times the `onednn` crate. `docs/benchmarking.md` is its manual.

fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { onednn_bench::main() }
}
