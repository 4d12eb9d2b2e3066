//! The slim library leaves most of oneDNN out, yet no binding may fail to link.

// An older installed library lacks the newest functions.
#![cfg(not(onednn_installed))]

mod functions;

use std::hint::black_box;

#[test]
fn every_binding_links() {
    let declared = include_str!("../../src/bindings.rs").matches("pub fn ");
    // Without `black_box`, the optimiser would drop the addresses before the linker saw them.
    assert_eq!(black_box(functions::FUNCTIONS).len(), declared.count());
}
