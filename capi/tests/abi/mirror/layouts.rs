//! The layouts of outputs and of views are those that Rust gives.

use std::iter::zip;
use std::mem;

use onednn::{DataType, Layout, Operator, TensorRef};
use onednn_catalog::Random;
use onednn_rs::*;
use onednn_test_support::operators::{Arrangement, Fixture};

use super::case::pass_number;
use super::{Call, Route, Tensor, last_error};

pub fn blank() -> onednn_rs_layout {
    // SAFETY: a layout holds only integers.
    unsafe { mem::zeroed() }
}

#[track_caller]
fn assert_describes(found: &onednn_rs_layout, layout: &Layout, data_type: DataType) {
    let model = onednn::Tensor::zeros(&[0], data_type).unwrap();
    assert_eq!(found.dtype, Tensor::new(model.view(), None).c.dl.dtype);
    let sizes =
        |all: &[i64]| Vec::from_iter(all[..found.ndim as usize].iter().map(|&it| it as usize));
    assert_eq!([sizes(&found.shape), sizes(&found.strides)], [layout.dims(), layout.strides()]);
    let block = layout.blocks().first().map_or([0; 2], |it| [it.axis() as i32, it.size() as i32]);
    assert_eq!([found.block_axis, found.block_size], block);
    assert_eq!(found.size, layout.span() * data_type.size());
}

/// Asks about each pass of the operator. `call` is its forward pass on `inputs`.
pub(super) fn assert_outputs_match(call: &Call, operator: &dyn Operator, inputs: &[TensorRef<'_>]) {
    for pass in operator.signatures().iter().map(|signature| signature.pass) {
        let expected = operator.output_layouts(pass, inputs);
        let mut found = vec![blank(); expected.as_ref().map_or(0, Vec::len)];
        let (read, mut count) = (call.inputs(), found.len());
        // SAFETY: the call's tensors are alive, and `found` has room for `count` layouts.
        let status = call.with_op(Route::List, |op| unsafe {
            let (pass, layouts) = (pass_number(pass), found.as_mut_ptr());
            onednn_rs_output_layouts(op, pass, read.as_ptr(), read.len(), layouts, &mut count)
        });
        assert_eq!(status == ONEDNN_RS_OK, expected.is_ok(), "{operator:?}: {}", last_error());
        assert_eq!(count, found.len());
        for (found, (layout, data_type)) in zip(&found, expected.iter().flatten()) {
            assert_describes(found, layout, *data_type);
        }
    }
}

/// Narrows, permutes or reshapes a tensor, often in a way that makes no sense. Returns whether it did make sense.
pub fn a_view_matches(random: &mut Random) -> bool {
    let dims = Vec::from_iter((0..2 + random.below(3)).map(|_| random.pick(&[0, 1, 2, 3, 8, 16])));
    let data_type = random.pick(&[DataType::F32, DataType::U8, DataType::I64]);
    let fixture = Fixture::new(&dims, data_type, &Arrangement::all()[random.below(6)]);
    let (whole, mut found) = (fixture.view(), blank());
    let tensor = Tensor::new(whole, None);
    // A negative number becomes a size that Rust refuses too.
    let mut number = || random.pick(&[0, 0, 1, 1, 2, 3, 8, -1, i64::MAX, i64::MIN]);
    let [axis, start, len] = [number(), number(), number()];
    let mut list = Vec::from_iter(dims.iter().map(|&dim| dim as i64));
    // SAFETY: the tensor is alive, and each list comes with its length.
    let (status, expected) = unsafe {
        match random.below(3) {
            0 => (
                onednn_rs_narrow(&tensor.c, axis as i32, start, len, &mut found),
                whole.narrow(axis as i32 as isize, start as usize, len as usize),
            ),
            1 => {
                list = Vec::from_iter(0..dims.len() as i64);
                list[0] = random.pick(&[0, 0, axis]);
                random.shuffle(&mut list);
                let axes = Vec::from_iter(list.iter().map(|&axis| axis as isize));
                (
                    onednn_rs_permute(&tensor.c, list.as_ptr(), list.len(), &mut found),
                    whole.permute(&axes),
                )
            }
            _ => {
                let joined = list.remove(random.below(dims.len()));
                list[0] = if random.one_in(4) { len.max(0) } else { list[0] * joined };
                let shape = Vec::from_iter(list.iter().map(|&dim| dim as usize));
                (
                    onednn_rs_reshape(&tensor.c, list.as_ptr(), list.len(), &mut found),
                    whole.reshape(&shape),
                )
            }
        }
    };
    assert_ne!(status, ONEDNN_RS_INTERNAL_ERROR, "{}", last_error());
    assert_eq!(
        status == ONEDNN_RS_OK,
        expected.is_ok(),
        "{whole:?}: {expected:?}, {}",
        last_error()
    );
    let Ok(part) = expected else { return false };
    assert_describes(&found, part.layout(), data_type);
    assert_eq!(whole.as_ptr().wrapping_add(found.byte_offset as usize), part.as_ptr());
    true
}
