//! The harness finds an installed oneDNN as the library's own programs do.

#[path = "../build.rs"]
mod library;

use library::main;
