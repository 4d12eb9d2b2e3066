//! What each family of operations must say about itself, and the checks that hold for all.
//!
//! oneDNN checks only some of what it is given, and never says what failed. Nothing here has a
//! default, so that no new family is trusted unexamined.
#![allow(unsafe_code)]

use onednn_sys::{dnnl_engine, dnnl_primitive_attr, dnnl_primitive_desc, dnnl_status_t};

use super::operand::Accepts;
use super::{Binary, ExactCopy, Operation, PostOp, Role};
use crate::primitive::memory::{MemoryDesc, MemoryLayout};
use crate::{DataType, Error, Result};

const MAX_POST_OPS: usize = 32;

/// From this many elements on, an offset in bytes of `f32` overflows an `int`.
pub(crate) const INT_LIMIT: usize = 1 << 29;

/// oneDNN adds terms one by one in `f32`. With this many, a sum can be off by 1/16.
pub(crate) const MAX_SUMMED_TERMS: usize = 1 << 20;

/// Each method is asked only once those above it have passed.
pub(crate) trait Family {
    fn name(&self) -> &'static str;

    /// Checks that the operands make sense together.
    fn validate(&self, operation: &Operation) -> Result<Contract>;

    /// Refuses what oneDNN would crash on or get wrong. It is asked again once all layouts are chosen.
    fn refuse_hazards(&self, operation: &Operation) -> Result<()>;

    /// Stores a new primitive descriptor, after making any forward hint that it needs.
    ///
    /// # Safety
    ///
    /// Both checks have passed, the contract says that there is work, and the objects are alive.
    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t;

    /// Whether the implementation with this name, which is not the reference code, is right. If not,
    /// oneDNN's next one is tried.
    fn trusts(&self, operation: &Operation, implementation: &str) -> bool;

    fn precautions(&self, operation: &Operation, implementation: &str) -> Precautions;
}

/// What follows from a valid operation.
pub(crate) struct Contract {
    /// If not, oneDNN is left out, since some implementations divide by zero. The outputs get zeros.
    pub(crate) has_work: bool,
    /// The input that may share its buffer with the first output, given equal descriptors.
    pub(crate) in_place_input: Option<Role>,
    /// The descriptors that follow from the others, and that oneDNN may not choose.
    pub(crate) derived: Vec<(Role, MemoryDesc)>,
    /// A descriptor to try in place of an open one, if oneDNN's choice leads to no trusted code.
    pub(crate) fallback: Option<(Role, MemoryDesc)>,
    /// Whether oneDNN's reference code, which is the last to be tried, is right.
    pub(crate) trusts_reference: bool,
    /// Whether it would hang, or skip work, on fewer threads than it was made for.
    pub(crate) needs_whole_team: bool,
    /// Scales of 1 that oneDNN is given although the operation has none.
    pub(crate) unit_scales: Vec<Role>,
    /// Whether it takes the operation's post-ops, and which it takes.
    pub(super) takes_post_ops: (bool, &'static str),
    /// How many sources may be scaled, whether the destination may, and the same in words.
    pub(super) takes_scales: (usize, bool, &'static str),
}

impl Contract {
    /// One output that is empty if any operand is, with no attribute and nothing in place.
    pub(super) fn strictest(operation: &Operation) -> Self {
        Self {
            has_work: !operation.first_output().desc.is_empty(),
            in_place_input: None,
            derived: Vec::new(),
            fallback: None,
            trusts_reference: true,
            needs_whole_team: false,
            unit_scales: Vec::new(),
            takes_post_ops: (operation.attributes.post_ops.is_empty(), "it takes no post-ops"),
            takes_scales: (0, false, "it takes no scales"),
        }
    }
}

/// The arguments that every constructor of the C API takes.
pub(crate) struct Creation {
    pub(crate) desc: *mut *mut dnnl_primitive_desc,
    pub(crate) engine: *mut dnnl_engine,
    pub(crate) attr: *const dnnl_primitive_attr,
    /// Where to store a forward hint. It is destroyed once the search for an implementation has ended.
    #[cfg_attr(not(feature = "layers"), expect(dead_code, reason = "only a pooling needs one"))]
    pub(crate) hint: *mut *mut dnnl_primitive_desc,
}

/// What each execution must do besides running the primitive.
pub(crate) struct Precautions {
    pub(crate) padding: Padding,
    /// Whether the result can depend on a thread's floating-point mode.
    pub(crate) computes: bool,
    pub(crate) zeroes_scratchpad: bool,
    /// Runs in place of oneDNN's primitive.
    pub(crate) exact_copy: Option<ExactCopy>,
}

impl Precautions {
    pub(crate) const USUAL: Self = Self {
        padding: Padding::Dirty,
        computes: true,
        zeroes_scratchpad: false,
        exact_copy: None,
    };
}

/// What a primitive leaves in its outputs' padding. Kernels would take a -0 or NaN there for data.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Padding {
    Zeros,
    OneValue,
    Dirty,
}

/// What is wrong with one tensor, and what would work.
pub(super) type Hazard = (&'static str, &'static str);

pub(super) const HAS_GAPS: Hazard = ("has gaps", "reorder it to a layout without gaps first");
pub(super) const OVERFLOWS_INT: Hazard =
    ("is too large for 32-bit offsets", "split it into parts below 2^29 elements");

impl Operation {
    pub(crate) fn validate(&self) -> Result<Contract> {
        let (name, post_ops) = (self.family().name(), &self.attributes.post_ops);
        self.operands.iter().try_for_each(|operand| operand.expect_accepted_layout())?;
        let contract = self.family().validate(self)?;
        if post_ops.len() > MAX_POST_OPS {
            let expected = format_args!("at most {MAX_POST_OPS}");
            return Err(Error::invalid("number of post-ops", expected, post_ops.len()));
        }
        if let (false, instead) = contract.takes_post_ops {
            let what = format_args!("{name} with the post-ops {post_ops:?}");
            return Err(Error::unsupported(what, instead));
        }
        for post_op in post_ops {
            if let PostOp::Eltwise(function) = post_op {
                function.check_parameters()?;
            }
        }
        for operand in self.attributes.operands() {
            operand.expect_accepted_layout()?;
            operand.expect_broadcast_to(self.first_output().dims())?;
        }
        #[cfg(feature = "layers")]
        self.check_integer_attributes()?;
        let (sources, destination, instead) = contract.takes_scales;
        let is_refused = |role: &Role| match role {
            Role::SrcScale(index) => *index >= sources,
            _ => !destination,
        };
        match self.attributes.scales().find(is_refused) {
            Some(role) => Err(Error::unsupported(format_args!("{name} with {role}"), instead)),
            None => Ok(contract),
        }
    }

    /// For a valid operation. Layouts that are empty or still open pass.
    pub(crate) fn refuse_hazards(&self, contract: &Contract) -> Result<()> {
        for operand in self.all_operands() {
            let is_zeroed = operand.is_output && !contract.has_work;
            let hazard = match operand.placed() {
                _ if operand.desc.data_type() == DataType::F64 => {
                    ("is f64", "oneDNN has no f64 on a CPU, so convert it to f32")
                }
                Some(layout) if layout.broadcasts() && operand.accepts != Accepts::Broadcast => {
                    ("has a stride of 0", "only the source of a reorder may have one")
                }
                Some(layout)
                    if layout.has_gaps()
                        && (is_zeroed || matches!(operand.role, Role::PostOp(_))) =>
                {
                    HAS_GAPS
                }
                Some(layout) if layout.len >= INT_LIMIT && !layout.blocks.is_empty() => {
                    OVERFLOWS_INT
                }
                _ => continue,
            };
            return Err(self.refusal(operand.role, &operand.desc, hazard));
        }
        self.family().refuse_hazards(self)
    }

    /// Refuses the first layout in which `find` sees a hazard.
    pub(super) fn refuse_layouts(
        &self,
        find: impl Fn(&MemoryLayout) -> Option<Hazard>,
    ) -> Result<()> {
        self.all_operands().try_for_each(|operand| match operand.placed().and_then(&find) {
            Some(hazard) => Err(self.refusal(operand.role, &operand.desc, hazard)),
            None => Ok(()),
        })
    }

    pub(super) fn refusal(&self, role: Role, desc: &MemoryDesc, (what, instead): Hazard) -> Error {
        let name = self.family().name();
        Error::unsupported(format_args!("{name} where {role} ({desc:?}) {what}"), instead)
    }

    /// For an operation with work to do, and no open layout.
    ///
    /// Generated kernels guess a layout from a few strides, and accept some that they then misread. So
    /// families list what those get right, and leave the rest to the reference code.
    pub(crate) fn trusts(&self, contract: &Contract, implementation: &str) -> bool {
        use Binary::{Eq, Ge, Gt, Le, Lt, Ne};
        // A comparison overwrites a register in which a kernel keeps its tail mask or its zero.
        let compares =
            |post_op: &_| matches!(post_op, PostOp::Binary(Eq | Ne | Lt | Le | Gt | Ge, _));
        let has_comparison = self.attributes.post_ops.iter().any(compares);
        match implementation.starts_with("ref") {
            true => contract.trusts_reference,
            false => !has_comparison && self.family().trusts(self, implementation),
        }
    }
}
