//! Outputs too large for the cache are written another way, which depends on their alignment.

use onednn::{Activation, Backend, Element, Pass, TensorMut, TensorRef, bf16};
use onednn_catalog::{Op, Views};
use onednn_test_support::contexts::context;

/// Compares one call on the whole tensor with calls on pieces of it that stay in the cache.
fn check<T: Element + PartialEq>(
    from_f32: impl Fn(f32) -> T,
    columns: usize,
) -> onednn::Result<()> {
    const PIECE: usize = 100;
    let rows = ((17 << 20) / size_of::<T>() / columns).next_multiple_of(PIECE);
    let values: Vec<_> =
        (0..rows * columns).map(|i| from_f32((i % 977) as f32 / -300.0 + 1.0)).collect();
    let x = TensorRef::new(&values, &[rows, columns])?;
    // Some CPUs stream only with many threads.
    let context = context(Backend::Native, 9);
    let relu = Op::Activation(Activation::LeakyRelu(0.25));
    let cases = [
        (Op::softmax(1, false), Pass::Forward, 1),
        (Op::softmax(1, true), Pass::Forward, 1),
        (Op::softmax(1, true), Pass::BackwardFromOutput, 2),
        (relu.clone(), Pass::Forward, 1),
        (relu, Pass::Backward, 2),
        (Op::Activation(Activation::Silu), Pass::Backward, 2),
        (Op::sum(2), Pass::Forward, 2),
        (Op::Reorder, Pass::Forward, 1),
    ];
    for (skew, (op, pass, inputs)) in cases.into_iter().enumerate() {
        let operator = op.operator(&Views::new(), &context).unwrap();
        let run = |x, y: TensorMut<'_>| operator.run(pass, &[x; 2][..inputs], &mut [y.into()]);
        let canaries = vec![from_f32(77.0); values.len() + 64];
        let (mut whole, mut pieces) = (canaries.clone(), canaries);
        run(x, TensorMut::new(&mut whole[skew..], x.dims())?)?;
        for start in (0..rows).step_by(PIECE) {
            run(
                x.narrow(0, start, PIECE)?,
                TensorMut::new(&mut pieces[skew..], x.dims())?.narrow(0, start, PIECE)?,
            )?;
        }
        assert!(whole == pieces, "{op:?}, {pass:?}");
    }
    Ok(())
}

#[test]
fn streamed_outputs_have_the_same_bits_at_any_alignment() -> onednn::Result<()> {
    // The first rows all start elsewhere in a line, and the others at the same place.
    [1_001, 544].into_iter().try_for_each(|columns| {
        check(|value| value, columns)?;
        check(bf16::from_f32, columns)
    })
}
