//! The tensors that a case reads and writes, in the order of the operator's arguments.

use onednn::DataType;

use crate::case::Case;
use crate::choices::{Family, Format, Mask, Pass, Type};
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

pub struct Operands {
    pub inputs: Vec<(Operand, Contents)>,
    pub mask: Option<Operand>,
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
        if let Family::Prelu = case.op.family() {
            let slopes = operand(&[result.dims[case.axis]], case.element, Format::Plain);
            arguments.push((slopes, Contents::Fractions));
        }
        let mask = mask(case);
        if case.pass == Pass::Forward {
            return Self { inputs: arguments, mask, outputs: vec![result] };
        }
        let outputs = arguments.iter().map(|(argument, _)| argument.clone()).collect();
        let inputs = match case.op.family() {
            Family::Concat | Family::Sum | Family::Reorder => {
                vec![(result, Contents::Data(case.values, result_element))]
            }
            _ => [arguments, vec![(result, Contents::Gradient)]].concat(),
        };
        Self { inputs, mask, outputs }
    }
}

fn mask(case: &Case) -> Option<Operand> {
    let mut dims = case.dims();
    let data_type = match case.mask {
        Mask::None => return None,
        Mask::Full => DataType::Bool,
        Mask::Broadcast => {
            let lane_len = dims[case.axis];
            dims.fill(1);
            dims[case.axis] = lane_len;
            DataType::Bool
        }
        Mask::Lengths => {
            dims.remove(case.axis);
            DataType::I32
        }
    };
    Some(Operand { dims, data_type, format: Format::Plain, role: None })
}
