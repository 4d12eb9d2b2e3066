//! An operator with its dims, whoever runs it.

use onednn::Pass;

use crate::array::volume;
use crate::{Array, Arrays, Contents, Elements, Name, Op, Operand, Random, Source};

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub op: Op,
    /// Those of x or, where there are several, of what they are joined or broadcast to.
    pub dims: Vec<usize>,
}

impl Problem {
    pub fn new(op: Op, dims: &[usize]) -> Self {
        Self { op, dims: dims.to_vec() }
    }

    /// One of its tensors, or the gradient of one.
    pub fn tensor(&self, name: Name) -> Option<Operand> {
        self.operands(&[name.kind()]).into_iter().find(|operand| operand.name == name)
    }

    /// The method's arguments in order, and then the tensors that the operator holds.
    /// In place, the input that the first output [replaces](crate::Signature::replaced) is among them.
    pub fn inputs(&self, pass: Pass) -> Vec<Operand> {
        let mut inputs = self.operands(self.op.signature(pass).inputs);
        inputs.retain(|input| input.source != Source::Absent);
        for input in inputs.iter_mut().filter(|input| input.source == Source::Saved) {
            if input.name.is_gradient || !pass.is_backward() {
                input.source = Source::Argument;
            }
        }
        // A gradient is the data of a pass that reads nothing before it.
        for input in inputs.iter_mut().skip_while(|input| input.name.is_gradient) {
            if input.name.is_gradient {
                input.contents = Contents::Ordinary;
            }
        }
        inputs
    }

    pub fn outputs(&self, pass: Pass) -> Vec<Operand> {
        self.operands(self.op.signature(pass).outputs)
    }

    /// The forward pass that computes the [saved](Source::Saved) inputs of the backward passes.
    pub fn saving_pass(&self) -> Pass {
        let saves_more = self.op.passes().contains(&Pass::ForwardTraining)
            && self.outputs(Pass::ForwardTraining)[1].source == Source::Saved;
        if saves_more { Pass::ForwardTraining } else { Pass::Forward }
    }

    fn operands(&self, kinds: &[Name]) -> Vec<Operand> {
        let (tensors, mut operands) = (self.op.tensors(&self.dims), Vec::new());
        for kind in kinds {
            for tensor in tensors.iter().filter(|tensor| tensor.name.kind() == kind.primal()) {
                let name = if kind.is_gradient { tensor.name.gradient() } else { tensor.name };
                operands.push(Operand { name, ..tensor.clone() });
            }
        }
        operands
    }

    /// The right values of an output, given the inputs of its pass. Special values give what
    /// `docs/operators.md` says.
    pub fn reference(&self, output: Name, inputs: &Arrays) -> Array {
        let tensor = self.tensor(output).unwrap_or_else(|| panic!("{self:?} has no {output}"));
        Array { dims: tensor.dims, values: self.op.reference(&self.dims, output, inputs) }
    }

    /// For an output that is a long sum of products, the same values one at a time.
    pub fn elements<'a>(&self, output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        self.op.elements(&self.dims, output, inputs)
    }

    /// Values for one of its tensors, as the tests want them.
    pub fn draw(&self, operand: &Operand, random: &mut Random) -> Array {
        let op = &*self.op;
        let values = (0..volume(&operand.dims)).map(|_| op.draw(operand, random)).collect();
        Array { dims: operand.dims.clone(), values }
    }
}
