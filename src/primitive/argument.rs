//! The tensors of one execution, and their comparison with what the primitive expects.

use super::operation::Operand;
use super::{Memory, PrimitiveDesc, Role};
use crate::{Error, Result};

/// A [`Memory`], borrowed for one role in one execution.
///
/// An output is borrowed exclusively, so it can be no other argument:
///
/// ```compile_fail,E0502
/// # use onednn::{DataType::F32, primitive::*};
/// # let mut x = Memory::zeros(&MemoryDesc::new(&[2], F32, FormatTag::A)?)?;
/// let arguments = [Argument::input(Role::Src(0), &x), Argument::output(Role::Dst, &mut x)];
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// ```compile_fail,E0499
/// # use onednn::{DataType::F32, primitive::*};
/// # let mut x = Memory::zeros(&MemoryDesc::new(&[2], F32, FormatTag::A)?)?;
/// let arguments = [
///     Argument::output(Role::DiffSrc, &mut x),
///     Argument::output(Role::DiffWeights, &mut x),
/// ];
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// To read and write one buffer, say so:
///
/// ```
/// # use onednn::{DataType::F32, primitive::*};
/// # let mut x = Memory::zeros(&MemoryDesc::new(&[2], F32, FormatTag::A)?)?;
/// let arguments = [Argument::in_place(Role::Src(0), &mut x)];
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Debug)]
pub struct Argument<'a> {
    role: Role,
    /// Borrowed exclusively by the constructor, unless `access` is `Input`.
    memory: &'a Memory<'a>,
    access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Input,
    Output,
    InPlace,
}

impl<'a> Argument<'a> {
    /// A tensor that the primitive reads.
    pub fn input(role: Role, memory: &'a Memory<'_>) -> Self {
        Self::new(role, memory, Access::Input)
    }

    /// A tensor that the primitive writes.
    pub fn output(role: Role, memory: &'a mut Memory<'_>) -> Self {
        Self::new(role, memory, Access::Output)
    }

    /// The input `role`, which the primitive overwrites with its output.
    ///
    /// Each constructor of [`Operation`](super::Operation) says which input allows this. Input and
    /// output must have equal descriptors.
    pub fn in_place(role: Role, memory: &'a mut Memory<'_>) -> Self {
        Self::new(role, memory, Access::InPlace)
    }

    fn new(role: Role, memory: &'a Memory<'a>, access: Access) -> Self {
        Self { role, memory, access }
    }

    /// Takes the place of `operand`, whose address is to be stored in `slot`.
    fn fill(&self, operand: &Operand, slot: &mut Option<usize>) -> Result<()> {
        let (role, expected, found) = (operand.role, &operand.desc, self.memory.desc());
        if found != expected {
            return Err(match found.data_type() == expected.data_type() {
                _ if found.dims() != expected.dims() => {
                    Error::shape(role, expected.dims(), found.dims())
                }
                true => Error::invalid(role, format!("{expected:?}"), format!("{found:?}")),
                false => Error::data_type(role, expected.data_type(), found.data_type()),
            });
        }
        match (self.access, operand.is_output) {
            (Access::Input, true) => return Err(Error::invalid(role, "an output", "an input")),
            (Access::Output, false) => return Err(Error::invalid(role, "an input", "an output")),
            (_, true) => self.memory.check_writable(role)?,
            (_, false) => {}
        }
        match slot.replace(self.memory.as_ptr().expose_provenance()) {
            Some(_) => Err(Error::invalid(role, "one argument", "two")),
            None => Ok(()),
        }
    }
}

/// Matches `arguments` with the operands of `desc`, one to one, and stores their addresses.
pub(super) fn bind<'a>(
    desc: &PrimitiveDesc,
    arguments: impl IntoIterator<Item = Argument<'a>>,
    addresses: &mut Vec<Option<usize>>,
) -> Result<()> {
    let (in_place_input, operands) = (desc.0.contract.in_place_input, &desc.0.operands);
    addresses.clear();
    addresses.resize(operands.len(), None);

    let mut index = 0;
    for argument in arguments {
        let role = argument.role;
        // Arguments mostly come in order, so the search resumes at the last match.
        index = (index..operands.len())
            .chain(0..index)
            .find(|&index| operands[index].role == role)
            .ok_or_else(|| {
                let roles = Vec::from_iter(operands.iter().map(|operand| operand.role));
                Error::invalid("role", format_args!("one of {roles:?}"), role)
            })?;
        if argument.access == Access::InPlace {
            let output = operands.iter().position(|operand| operand.is_output);
            let output = output.filter(|_| in_place_input == Some(role)).ok_or_else(|| {
                let name = desc.0.operation.family().name();
                let what = format_args!("{name} in place on {role}");
                Error::unsupported(what, "give the output a buffer of its own")
            })?;
            argument.fill(&operands[output], &mut addresses[output])?;
        }
        argument.fill(&operands[index], &mut addresses[index])?;
    }

    match addresses.iter().position(Option::is_none) {
        Some(index) => Err(Error::invalid(operands[index].role, "an argument", "none")),
        None => Ok(()),
    }
}
