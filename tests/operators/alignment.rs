//! Kernels move their steps onto cache lines. No bit of a result may depend on that.

use onednn::{Backend, Element, Operator, Pass, Softmax, TensorMut, TensorRef, bf16};
use onednn_test_support::contexts::context;

const LINE: usize = 64;
const CANARY: f32 = 77.0;

/// A buffer, and the index in it that lies `skew` elements past a cache line.
fn skewed<T: Element>(values: &[T], canary: T, skew: usize) -> (Vec<T>, usize) {
    let mut buffer = vec![canary; values.len() + 3 * LINE];
    let start = LINE + buffer.as_ptr().align_offset(LINE) + skew;
    buffer[start..][..values.len()].copy_from_slice(values);
    (buffer, start)
}

fn check<T: Element + PartialEq>(
    from_f32: impl Fn(f32) -> T,
    dims: [usize; 3],
) -> onednn::Result<()> {
    let (len, context) = (dims.iter().product(), context(Backend::Native, 2));
    let wave = |period| Vec::from_iter((0..len).map(|i| from_f32((i % period) as f32 / -300.0)));
    let kept = Vec::from_iter((0..len).map(|i| i % 7 != 3));
    let scales = Vec::from_iter((0..len / dims[1]).map(|i| 0.5 + (i % 11) as f32));
    let (mask, temperatures) =
        (TensorRef::new(&kept, &dims)?, TensorRef::new(&scales, &[dims[0], dims[2]])?);
    let values = [wave(977), wave(613), wave(389)];
    let run = |softmax: Softmax<'_>, pass: Pass, accumulates, skew| -> onednn::Result<Vec<T>> {
        let [(x, x_at), (dy, dy_at), (mut y, at)] =
            values.each_ref().map(|values| skewed(values, from_f32(CANARY), skew));
        let inputs = [TensorRef::new(&x[x_at..], &dims)?, TensorRef::new(&dy[dy_at..], &dims)?];
        let inputs = &inputs[..usize::from(pass.is_backward()) + usize::from(!pass.is_in_place())];
        let mut tensor = TensorMut::new(&mut y[at..], &dims)?;
        let output = if accumulates { tensor.accumulate() } else { tensor.overwrite() };
        softmax.context(&context).run(pass, inputs, &mut [output])?;
        Ok(y[at - LINE..at + len + LINE].to_vec())
    };
    let plain = Softmax::new(1);
    for pass in [Pass::Forward, Pass::BackwardFromOutput] {
        let forms = [plain, Softmax::log(1), plain.mask(mask), plain.temperatures(temperatures)];
        let requests = [(plain, pass, true), (plain, pass.in_place(), false)];
        for (softmax, pass, accumulates) in
            forms.map(|it| (it, pass, false)).into_iter().chain(requests)
        {
            let aligned = run(softmax, pass, accumulates, 0)?;
            for skew in [1, 4, 8, 15, 31] {
                let is_same = run(softmax, pass, accumulates, skew)? == aligned;
                assert!(is_same, "{softmax:?} {pass:?} of {dims:?}, {skew} elements past a line");
            }
        }
    }
    Ok(())
}

#[test]
fn a_softmax_has_the_same_bits_wherever_its_buffers_start() -> onednn::Result<()> {
    let rows = [[9, 256, 1], [5, 288, 1], [7, 512, 1], [3, 1_001, 1], [2, 8_224, 1]];
    let columns = [[2, 3, 1_024], [1, 9, 1_632], [2, 21, 800]];
    for dims in rows.into_iter().chain(columns) {
        check(|value| value, dims)?;
        check(bf16::from_f32, dims)?;
    }
    Ok(())
}
