//! Spoils a valid call in one way.

use onednn::{Activation, DataType, Error, Pass};

use super::{Arrangement, Case, Fixture, Limit, LossOp, Op, Request, SoftmaxOp};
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

    // Neither 1, which would broadcast, nor what it was or what it broadcasts to.
    let foreign = (2..).find(|dim| !dims.contains(dim) && !case.dims.contains(dim)).unwrap();
    let spoil = |input: Option<&mut Fixture>, values: &[f64], random: &mut Random| {
        let input = input.unwrap();
        let mut array = input.read();
        let index = random.below(array.values.len());
        array.values[index] = random.pick(values);
        *input = Fixture::holding(&array, input.data_type, &guarded);
    };
    let (has_elements, pass) = (!case.dims.contains(&0), case.pass);

    let is_expected: fn(&Error) -> bool = match (random.below(7), &mut case.op) {
        (0, op) if !dims.is_empty() => {
            let axis = random.below(dims.len());
            // Only the logits tell how many classes there are.
            if matches!(op, Op::Loss(loss) if loss.axis == axis) && pass == Pass::Forward {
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
            | Op::Concat(axis, _)
            | Op::Split(axis, _)
            | Op::Stack(axis),
        ) => {
            let rank = case.dims.len() as isize;
            *axis = random.pick(&[rank, -rank - 1, isize::MAX, isize::MIN]) as usize;
            |error| matches!(error, Error::Axis { .. })
        }
        (4, Op::Softmax(softmax @ SoftmaxOp { limit: Limit::Lengths(_), .. })) if has_elements => {
            let too_long = case.dims[softmax.axis] as f64 + 1.0;
            spoil(
                inputs.iter_mut().nth_back(usize::from(softmax.temperatures.is_some())),
                &[-1.0, too_long, 1e10],
                random,
            );
            |error| matches!(error, Error::Invalid { .. })
        }
        (5, Op::Softmax(SoftmaxOp { temperatures: Some(_), .. })) if has_elements => {
            spoil(inputs.last_mut(), &[0.0, -1.0, f64::INFINITY, f64::NAN], random);
            |error| matches!(error, Error::Invalid { .. })
        }
        (4 | 5, Op::Loss(loss)) if has_elements && loss.labels != DataType::U8 => {
            let from_end = usize::from(matches!(pass, Pass::Backward | Pass::BackwardInPlace));
            spoil(
                inputs.iter_mut().nth_back(from_end),
                &[-1.0, case.dims[loss.axis] as f64, 2_f64.powi(32)],
                random,
            );
            loss.ignored = -100;
            |error| matches!(error, Error::Invalid { .. })
        }
        (_, Op::Loss(LossOp { smoothing, .. })) => {
            *smoothing = random.pick(&[-0.1, 1.1, f64::NAN]);
            |error| matches!(error, Error::Invalid { .. })
        }
        (_, Op::Softmax(SoftmaxOp { temperature, .. })) => {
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
