//! The heads of an encoder, whose scores are transposed.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{Backend, Pass};
use onednn_catalog::AttentionOp;
use onednn_test_support::contexts::context;
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{Arrangement, Case};

/// The sizes lie at and beside the ends of a word, a quad of keys, a vector and a tile.
#[test]
fn each_size_is_right_in_both_passes() {
    let sizes = [
        ([2, 2, 9, 1], AttentionOp::new(2, 1, 3)),
        ([2, 3, 16, 32], AttentionOp::new(3, 16, 32)),
        ([3, 4, 33, 17], AttentionOp::new(2, 7, 40)),
        ([2, 2, 48, 64], AttentionOp::new(1, 50, 64)),
        ([1, 3, 97, 32], AttentionOp::new(3, 129, 16)),
        ([1, 1, 145, 16], AttentionOp::new(1, 512, 8)),
    ];
    let layouts = [Arrangement::plain(), Arrangement::heads_as_columns(1)];
    for (queries, op) in sizes {
        for (threads, lengths, layout) in [(1, None, &layouts[0]), (3, Some(0), &layouts[1])] {
            let (problem, context) =
                (AttentionOp { lengths, ..op }.on(queries), context(Backend::Native, threads));
            for pass in [Pass::Forward, Pass::Backward] {
                for data_type in [F32, Bf16, F16] {
                    let case = Case::of(&problem, pass).typed(data_type);
                    case.arranged(layout, layout).guarded(Edge::End).check(&context);
                }
            }
        }
    }
}
