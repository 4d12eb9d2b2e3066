//! How far oneDNN's sums in f32 drift on the worst input, against the bound of `docs/limits.md`.

use onednn::{Backend, Prelu, Softmax, TensorMut, TensorRef};
use onednn_test_support::contexts::default_context;

/// The most terms that oneDNN is given to add one by one.
const LEN: usize = 1 << 20;

/// Each addition may lose 2^-24 of the sum.
const BOUND: f64 = LEN as f64 / (1 << 24) as f64;

/// Just too small to change a sum of 1.
const LOST: f32 = 0.999 / (1 << 24) as f32;

/// Two lanes, strided and then contiguous.
const LANES: [([usize; 2], isize); 2] = [([LEN, 2], 0), ([2, LEN], 1)];

#[test]
fn onednn_drifts_up_to_its_stated_bound_and_no_further() {
    let context = default_context(Backend::OneDnn);
    let (mut errors, mut result) = (Vec::new(), vec![0.0_f32; 2 * LEN]);
    let one_then =
        |rest: f32| Vec::from_iter((0..2 * LEN).map(|at| if at == 0 { 1.0 } else { rest }));
    let (terms, ones) = (one_then(LOST), one_then(1.0));
    let logits = Vec::from_iter(terms.iter().map(|term| term.ln()));
    let sum = 1.0 + (LEN - 1) as f64 * f64::from(LOST);

    for (dims, axis) in LANES {
        let [x, y, dy] = [&logits, &terms, &ones].map(|data| TensorRef::new(data, &dims).unwrap());
        let softmax = Softmax::new(axis).context(&context);
        softmax.forward(x, TensorMut::new(&mut result, &dims).unwrap()).unwrap();
        errors.push(("softmax y", dims, f64::from(result[0]) * sum - 1.0));

        let mut dx = TensorMut::new(&mut result, &dims).unwrap();
        softmax.backward_from_output(y, dy, &mut dx).unwrap();
        errors.push(("softmax dx", dims, sum / (1.0 - f64::from(result[0])) - 1.0));
    }

    let (dims, mut dslope) = ([LEN, 2], [0.0_f32; 2]);
    let negative = vec![-1.0_f32; 2 * LEN];
    let [x, dy] = [&negative, &terms].map(|data| TensorRef::new(data, &dims).unwrap());

    let mut dx = TensorMut::new(&mut result, &dims).unwrap();

    Prelu::new().context(&context).backward(x, [0.5_f32; 2], dy, &mut dx, &mut dslope).unwrap();
    errors.push(("prelu dslope", dims, sum / -f64::from(dslope[0]) - 1.0));

    println!("{errors:?}");
    assert!(errors.iter().all(|(.., error)| error.abs() <= BOUND), "{errors:?}");
    assert!(errors.iter().any(|(.., error)| error.abs() > 0.99 * BOUND), "{errors:?}");
}
