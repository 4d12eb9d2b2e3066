//! Spoils a valid call in one way.

use onednn::{Activation, DataType, Error};

use super::{Arrangement, Case, Fixture, Limit, Op, Request};
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;
use crate::random::Random;

/// Every buffer is read-only, so that any write is a fault. Returns false if the case has no room
/// for the flaw that was drawn.
pub fn is_refused(mut case: Case, random: &mut Random) -> bool {
    let guarded = Arrangement { edge: Some(Edge::End), ..Arrangement::plain() };
    case.outputs.iter_mut().for_each(|output| output.edge = guarded.edge);
    let (mut inputs, mut outputs, _) = case.fixtures();

    // The tensor of an in-place pass may be the only one that says what the dims are.
    let replaced = usize::from(case.op.replaced(case.pass).is_some());
    let mut tensors = Vec::from_iter(inputs.iter_mut().map(|input| (input, false)));
    let written = outputs.iter_mut().skip(replaced);
    tensors.extend(written.map(|(output, request)| (output, *request == Request::Skip)));
    if tensors.is_empty() {
        return false;
    }
    let (tensor, is_skipped) = tensors.swap_remove(random.below(tensors.len()));
    let (mut dims, data_type) = (tensor.view().dims().to_vec(), tensor.data_type);
    let fits = |dims: &[usize], data_type| Fixture::new(dims, data_type, &guarded);

    let is_expected: fn(&Error) -> bool = match (random.below(6), &mut case.op) {
        (0, _) if !dims.is_empty() => {
            let axis = random.below(dims.len());
            // Neither 1, which would broadcast, nor what it was or what it broadcasts to.
            dims[axis] = (2..).find(|dim| !dims.contains(dim) && !case.dims.contains(dim)).unwrap();
            *tensor = fits(&dims, data_type);
            |error| matches!(error, Error::Shape { .. })
        }
        (1, _) if dims.len() < 11 => {
            dims.push(2);
            *tensor = fits(&dims, data_type);
            |error| matches!(error, Error::Shape { .. })
        }
        (2, _) if !is_skipped => {
            let wrong = if data_type == DataType::Bool { DataType::U8 } else { DataType::Bool };
            // No element may be read, but each must be a bool.
            *tensor = Fixture::holding(&tensor.read().map(|_| 0.0), wrong, &guarded);
            |error| matches!(error, Error::DataType { .. })
        }
        (
            3,
            Op::Softmax { axis, .. } | Op::Concat(axis, _) | Op::Split(axis, _) | Op::Stack(axis),
        ) => {
            let rank = case.dims.len() as isize;
            *axis = random.pick(&[rank, -rank - 1, isize::MAX, isize::MIN]) as usize;
            |error| matches!(error, Error::Axis { .. })
        }
        (4, &mut Op::Softmax { limit: Limit::Lengths(_), axis, .. }) if !case.dims.contains(&0) => {
            let lengths = inputs.last_mut().unwrap();
            let mut array = lengths.read();
            let index = random.below(array.values.len());
            array.values[index] = random.pick(&[-1.0, case.dims[axis] as f64 + 1.0, 2e9]);
            *lengths = Fixture::holding(&array, DataType::I32, &guarded);
            |error| matches!(error, Error::Invalid { .. })
        }
        (_, Op::Softmax { temperature, .. }) => {
            *temperature = random.pick(&[0.0, -1.0, f64::INFINITY, f64::NAN]);
            |error| matches!(error, Error::Invalid { .. })
        }
        (_, Op::Activation(Activation::LeakyRelu(a) | Activation::Elu(a))) => {
            *a = random.pick(&[f64::NEG_INFINITY, f64::NAN]);
            |error| matches!(error, Error::Invalid { .. })
        }
        _ => return false,
    };

    outputs.iter_mut().for_each(|(output, _)| output.freeze());
    for context in CONTEXTS.iter() {
        match case.run(context, &inputs, &mut outputs) {
            // The backend may lack the valid call too, and lengths are checked after planning.
            Err(Error::Unsupported { .. }) if case.may_be_unsupported(context) => {}
            outcome => assert!(outcome.as_ref().is_err_and(is_expected), "{outcome:?}"),
        }
    }
    true
}
