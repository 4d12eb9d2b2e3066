//! Spoils a valid call in one way.

use onednn::{Activation, DataType, Error, Pass};
use onednn_catalog::array::resolve;
use onednn_catalog::name::{LABELS, LENGTHS, TEMPERATURES};
use onednn_catalog::{ConcatOp, LossOp, Op, Random, SoftmaxOp};

use super::{Arrangement, Case, Fixture, Fixtures, Request};
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;

/// Every buffer is read-only, so that any write is a fault. Returns false if the case has no room
/// for the flaw that was drawn.
pub fn is_refused(mut case: Case, random: &mut Random) -> bool {
    let guarded = Arrangement { edge: Some(Edge::End), ..Arrangement::plain() };
    case.outputs.iter_mut().for_each(|output| output.edge = guarded.edge);
    let Fixtures { mut inputs, mut outputs, .. } = case.fixtures();
    let (mut op, whole) = (case.problem.op.clone(), &case.problem.dims);

    // The tensor of an in-place pass may be the only one that says what the dims are.
    let mut tensors = Vec::from_iter(inputs.values_mut().map(|input| (input, false)));
    let written = outputs.iter_mut().skip(case.pass.is_in_place().into());
    tensors.extend(written.map(|(output, request)| (output, *request == Request::Skip)));
    if tensors.is_empty() {
        return false;
    }
    let (tensor, is_skipped) = tensors.swap_remove(random.below(tensors.len()));
    let (mut dims, data_type) = (tensor.view().dims().to_vec(), tensor.data_type);
    let fits = |dims: &[usize], data_type| Fixture::new(dims, data_type, &guarded);

    // Neither 1, which would broadcast, nor what it was or what it broadcasts to.
    let foreign = (2..).find(|dim| !dims.contains(dim) && !whole.contains(dim)).unwrap();
    let spoil = |input: Option<&mut Fixture>, values: &[f64], random: &mut Random| {
        let input = input.unwrap();
        let mut array = input.read();
        let index = random.below(array.values.len());
        array.values[index] = match random.pick(values) {
            // A negative number would be stored as 0, which is valid.
            ..0.0 if input.data_type == DataType::U32 => u32::MAX.into(),
            value => value,
        };
        *input = Fixture::holding(&array, input.data_type, &guarded);
    };
    let (has_elements, len) = (!whole.contains(&0), |axis| whole[resolve(axis, whole)] as f64);
    let is_invalid = |error: &Error| matches!(error, Error::Invalid { .. });

    let is_expected: fn(&Error) -> bool = match (random.below(7), &mut op) {
        (0, op) if !dims.is_empty() => {
            let axis = random.below(dims.len());
            // Only the logits tell how many classes there are.
            if matches!(op, Op::Loss(loss) if loss.axis == axis as isize)
                && case.pass == Pass::Forward
            {
                return false;
            }
            dims[axis] = foreign;
            *tensor = fits(&dims, data_type);
            |error| matches!(error, Error::Shape { .. })
        }
        (1, _) if dims.len() < 11 => {
            dims.push(foreign);
            *tensor = fits(&dims, data_type);
            |error| matches!(error, Error::Shape { .. })
        }
        (2, op) if !is_skipped => {
            let wrong = if matches!(op, Op::Softmax(_)) { DataType::I8 } else { DataType::Bool };
            // No element may be read, but each must be a bool.
            *tensor = Fixture::holding(&tensor.read().map(|_| 0.0), wrong, &guarded);
            |error| matches!(error, Error::DataType { .. })
        }
        (
            3,
            Op::Softmax(SoftmaxOp { axis, .. })
            | Op::Loss(LossOp { axis, .. })
            | Op::Concat(ConcatOp { axis, .. }),
        ) => {
            let rank = whole.len() as isize;
            *axis = random.pick(&[rank, -rank - 1, isize::MAX, isize::MIN]);
            |error| matches!(error, Error::Axis { .. })
        }
        (4, Op::Softmax(SoftmaxOp { lengths: Some(_), axis, .. })) if has_elements => {
            spoil(inputs.get_mut(&LENGTHS), &[-1.0, len(*axis) + 1.0, 1e10], random);
            is_invalid
        }
        (5, Op::Softmax(SoftmaxOp { temperatures: Some(_), .. })) if has_elements => {
            spoil(inputs.get_mut(&TEMPERATURES), &[0.0, -1.0, f64::INFINITY, f64::NAN], random);
            is_invalid
        }
        (4 | 5, Op::Loss(loss)) if has_elements && loss.labels != DataType::U8 => {
            spoil(inputs.get_mut(&LABELS), &[-1.0, len(loss.axis), 2_f64.powi(32)], random);
            loss.ignored = -100;
            is_invalid
        }
        (_, Op::Loss(LossOp { smoothing, .. })) => {
            *smoothing = random.pick(&[-0.1, 1.1, f64::NAN]);
            is_invalid
        }
        (_, Op::Softmax(SoftmaxOp { temperature, .. })) => {
            *temperature = random.pick(&[0.0, -1.0, f64::INFINITY, f64::NAN]);
            is_invalid
        }
        (_, Op::Activation(Activation::LeakyRelu(a) | Activation::Elu(a))) => {
            *a = random.pick(&[f64::NEG_INFINITY, f64::NAN]);
            is_invalid
        }
        #[cfg(feature = "layers")]
        (_, Op::Activation(Activation::Clip(min, max))) => {
            (*min, *max) = random.pick(&[(1.0, 0.5), (f64::NAN, 1.0), (0.0, f64::NAN)]);
            is_invalid
        }
        _ => return false,
    };

    outputs.iter_mut().for_each(|(output, _)| output.freeze());
    for context in CONTEXTS.iter() {
        match case.run_as(&op, context, &inputs, &mut outputs) {
            // The backend may lack the valid call too, and lengths are checked after planning.
            Err(Error::Unsupported { .. }) if case.may_be_unsupported(context) => {}
            outcome => assert!(outcome.as_ref().is_err_and(is_expected), "{outcome:?}"),
        }
    }
    true
}
