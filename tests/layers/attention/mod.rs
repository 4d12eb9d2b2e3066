//! What attention promises beyond the results that the random tests check.

mod plans;
mod refusals;
mod special_values;
mod unmasked;

use std::sync::Once;

use onednn::Backend;
use onednn_catalog::{AttentionOp, Problem};
use onednn_test_support::contexts::BACKENDS;
use onednn_test_support::cpu::has_tuned_products;
use onednn_test_support::notice::not_checked;

/// The backends to test. Below AVX2 and on NEON, oneDNN's products take minutes at these sizes.
fn backends() -> &'static [Backend] {
    if has_tuned_products() {
        return &BACKENDS;
    }
    static NOTICE: Once = Once::new();
    NOTICE
        .call_once(|| not_checked("attention on oneDNN's products, which are reference code here"));
    &[Backend::Auto, Backend::Native]
}

/// One problem for each way in which the work is cut: a few rows, one head whose keys the threads
/// share, and tiles. Each has several blocks of keys, and its last query comes just before the last key.
fn each_size(settings: impl Fn(AttentionOp, usize) -> AttentionOp) -> [Problem; 3] {
    let sizes = [
        (AttentionOp::new(2, 300, 24), [2, 4, 3, 24]),
        (AttentionOp::new(1, 2_100, 16), [1, 1, 2, 33]),
        (AttentionOp::new(1, 300, 17), [2, 2, 70, 16]),
    ];
    sizes.map(|(op, queries)| settings(op, op.keys - queries[2] - 1).on(queries))
}
