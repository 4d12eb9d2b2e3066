//! The lookup of rows, and the sums in its gradient.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{Backend, Embedding, Result, Tensor};
use onednn_test_support::contexts::context;
use onednn_test_support::tensors::{ones, values};

use crate::refusals::{assert_refused, distinct};

const TABLE: &[usize] = &[11, 3];

/// The bad index comes last, so that a lookup which checked as it went would have written the others.
#[test]
fn an_index_out_of_range_is_named_and_nothing_is_written() -> Result<()> {
    const COUNT: usize = 30_000;
    let (context, dy) = (context(Backend::Auto, 3), distinct(&[COUNT, 3]));
    let embedding = Embedding::new().context(&context);
    let check = |bad: &str, indices: Tensor| {
        assert_refused(bad, &[COUNT, 3], |y| embedding.forward(&indices, ones(TABLE), y));
        assert_refused(bad, TABLE, |d_table| embedding.backward(&indices, &dy, d_table));
    };
    fn ending_in<T: onednn::Element + Default>(last: T) -> Result<Tensor> {
        Tensor::from_vec([vec![T::default(); COUNT - 1], vec![last]].concat(), &[COUNT])
    }
    embedding.apply(ending_in(10_i32)?, ones(TABLE))?;
    check("11", ending_in(11_i32)?);
    check("-1", ending_in(-1_i32)?);
    check("4294967295", ending_in(u32::MAX)?);
    check("4294967296", ending_in(1_i64 << 32)?);
    check("-9223372036854775808", ending_in(i64::MIN)?);
    Ok(())
}

#[test]
fn wrong_dims_and_types_are_named() {
    let (embedding, indices) = (Embedding::new(), [0, 1]);
    assert_refused("[2, 3, 4]", &[2, 4], |y| embedding.forward(indices, ones(&[2, 3, 4]), y));
    assert_refused("[2, 4], expected [2, 3]", &[2, 4], |y| {
        embedding.forward(indices, ones(TABLE), y)
    });
    assert_refused("[3, 3]", TABLE, |d_table| embedding.backward(indices, ones(&[3, 3]), d_table));
    assert_refused("element type f32", &[2, 3], |y| embedding.forward(ones(&[2]), ones(TABLE), y));
    assert_refused("0", &[2, 3], |y| embedding.forward(indices, ones(&[0, 3]), y));
}

/// In 16 bits, a running sum of ones stops growing at 256 or at 2,048.
#[test]
fn many_repeats_of_an_index_add_up_in_any_type() -> Result<()> {
    const REPEATS: usize = 4_096;
    let indices = Vec::from_iter((0..2 * REPEATS).map(|at| [2, 0][at % 2]));
    for data_type in [F32, Bf16, F16] {
        let dy = ones(&[1, 1]).broadcast(&[2 * REPEATS, 17])?.to_type(data_type)?;
        let mut d_table = Tensor::zeros(&[3, 17], data_type)?;
        Embedding::new().backward(&indices, &dy, &mut d_table)?;
        assert_eq!(values(&d_table), [[4_096.0; 17], [0.0; 17], [4_096.0; 17]].concat());
        Embedding::new().backward(&indices, &dy, d_table.accumulate())?;
        assert_eq!(values(&d_table), [[8_192.0; 17], [0.0; 17], [8_192.0; 17]].concat());
    }
    Ok(())
}

#[test]
fn the_gradient_has_the_same_bits_on_any_number_of_threads() -> Result<()> {
    let (indices, dy) = (Vec::from_iter((0..3_000).map(|at| at * at % 37)), distinct(&[3_000, 70]));
    let gradient = |threads| -> Result<_> {
        let (context, mut d_table) = (context(Backend::Auto, threads), distinct(&[40, 70]));
        Embedding::new().context(&context).backward(&indices, &dy, &mut d_table)?;
        Ok(values(&d_table))
    };
    assert!(gradient(1)? == gradient(2)? && gradient(1)? == gradient(7)?);
    Ok(())
}
