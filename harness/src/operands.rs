//! The tensors that a case reads and writes, in the order of the operator's arguments.

use onednn::DataType;

use crate::case::Case;
use crate::choices::{Family, Format, Mask, Op, Pass, Type};
use crate::layer::{Role, Signature};
use crate::values::Contents;

#[derive(Clone)]
pub struct Operand {
    pub dims: Vec<usize>,
    pub data_type: DataType,
    pub format: Format,
    /// Only the tensors of a layer have one.
    pub role: Option<Role>,
}

impl Operand {
    fn plain(dims: &[usize], data_type: DataType) -> Self {
        Self { dims: dims.to_vec(), data_type, format: Format::Plain, role: None }
    }
}

/// A softmax's mask or lengths, its bias and its temperatures.
pub type Held<T> = [Option<T>; 3];

pub struct Operands {
    pub inputs: Vec<(Operand, Contents)>,
    pub held: Held<(Operand, Contents)>,
    pub outputs: Vec<Operand>,
}

impl Operands {
    pub fn of(case: &Case) -> Self {
        if let Some(layer) = case.op.layer() {
            return Signature::of(case, layer).operands(case);
        }
        let operand = |dims: &[usize], element: Type, format| Operand {
            dims: dims.to_vec(),
            data_type: element.into(),
            format,
            role: None,
        };
        let parts = case.shapes.parts().iter().map(|dims| operand(dims, case.element, case.format));
        let result_element = case.to_element.unwrap_or(case.element);
        let result = operand(&case.dims(), result_element, case.to_format.unwrap_or(case.format));

        // The arguments of the forward pass, which are also the shapes of the gradients.
        let data = Contents::Data(case.values, case.element);
        let mut arguments: Vec<_> = parts.map(|part| (part, data)).collect();
        match case.op.family() {
            Family::Loss => return Self::of_loss(case, arguments.remove(0)),
            Family::Prelu => {
                let slopes = operand(&[result.dims[case.axis]], case.element, Format::Plain);
                arguments.push((slopes, Contents::Fractions));
            }
            Family::Arithmetic(_) => {
                arguments[1].1 =
                    if case.op == Op::Divide { Contents::Fractions } else { Contents::Gradient };
                for (smaller, _) in arguments.iter_mut().filter(|(own, _)| own.dims != result.dims)
                {
                    smaller.format = Format::Plain;
                }
            }
            _ => {}
        }
        let held = held(case);
        if case.pass == Pass::Forward {
            return Self { inputs: arguments, held, outputs: vec![result] };
        }
        let outputs = arguments.iter().map(|(argument, _)| argument.clone()).collect();
        let inputs = match case.op.family() {
            Family::Concat | Family::Sum | Family::Reorder => {
                vec![(result, Contents::Data(case.values, result_element))]
            }
            _ => [arguments, vec![(result, Contents::Gradient)]].concat(),
        };
        Self { inputs, held, outputs }
    }

    fn of_loss(case: &Case, logits: (Operand, Contents)) -> Self {
        let (gradient, loss) = (logits.0.clone(), Operand::plain(&[1], case.element.into()));
        let classes = Contents::Counts { least: 0, most: case.extents()[1] - 1 };
        let mut inputs = vec![logits, (Operand::plain(&lane_dims(case), DataType::I64), classes)];
        let outputs = match case.pass {
            Pass::Forward => vec![loss],
            Pass::ForwardTraining => vec![gradient, loss],
            _ => {
                inputs.push((loss, Contents::Gradient));
                vec![gradient]
            }
        };
        Self { inputs, held: Held::default(), outputs }
    }
}

fn lane_dims(case: &Case) -> Vec<usize> {
    let mut dims = case.dims();
    dims.remove(case.axis);
    dims
}

fn held(case: &Case) -> Held<(Operand, Contents)> {
    let (dims, len) = (case.dims(), case.extents()[1]);
    let shared_along = |is_shared: &dyn Fn(usize) -> bool, data_type| {
        let own = |axis| if axis != case.axis && is_shared(axis) { 1 } else { dims[axis] };
        Operand::plain(&Vec::from_iter((0..dims.len()).map(own)), data_type)
    };
    let of_lanes = |data_type| Operand::plain(&lane_dims(case), data_type);
    let mask = match case.mask {
        Mask::None => None,
        Mask::Full => Some((shared_along(&|_| false, DataType::Bool), Contents::Mask)),
        Mask::Broadcast => Some((shared_along(&|_| true, DataType::Bool), Contents::Mask)),
        Mask::Lengths => {
            Some((of_lanes(DataType::I32), Contents::Counts { least: len.div_ceil(2), most: len }))
        }
    };
    let bias = || (shared_along(&|axis| axis == 0, case.element.into()), Contents::Gradient);
    let temperatures = || (of_lanes(DataType::F32), Contents::Temperatures);
    [mask, case.attention.has_bias.then(bias), case.attention.has_temperatures.then(temperatures)]
}
