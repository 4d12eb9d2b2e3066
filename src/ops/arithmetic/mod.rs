//! Arithmetic on two tensors, with NumPy's broadcasting.

mod steps;

use std::cmp::Ordering;

use super::Names::These;
use super::arguments::one;
use super::named::{NamedTensor, NamedTensors};
use super::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::kernel::arithmetic::Term;
use crate::plan::{Builder, Few, Nest, Objection, Place, Rules, Runner};
use crate::primitive::Binary;
use crate::tensor::Spec;
use crate::{Context, DataType, Error, Input, InputMut, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["a", "b"]), These(&["y"])).replacing(0),
    Signature::new(Pass::Backward, These(&["a", "b", "dy"]), These(&["da", "db"])).replacing(2),
];

/// Adds, subtracts, multiplies or divides two tensors, or takes the smaller or the larger of each pair.
///
/// They broadcast as in NumPy: dims are matched from the last, and a 1 or a missing dim repeats.
/// Each tensor may be f32, f64, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{Arithmetic, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let biased = Arithmetic::add().apply(&x, [10.0_f32, 20.0])?;
/// assert_eq!(Arithmetic::min().apply(biased, 23.0)?.as_slice::<f32>()?, [11.0, 22.0, 13.0, 23.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Arithmetic<'a> {
    function: Binary,
    context: Option<&'a Context>,
}

impl<'a> Arithmetic<'a> {
    const fn new(function: Binary) -> Self {
        Self { function, context: None }
    }

    /// a + b.
    pub const fn add() -> Self {
        Self::new(Binary::Add)
    }

    /// a − b.
    pub const fn subtract() -> Self {
        Self::new(Binary::Sub)
    }

    /// a·b.
    pub const fn multiply() -> Self {
        Self::new(Binary::Mul)
    }

    /// a / b.
    pub const fn divide() -> Self {
        Self::new(Binary::Div)
    }

    /// The smaller of a and b, or NaN if either is NaN. In a tie, each gets half of the gradient.
    pub const fn min() -> Self {
        Self::new(Binary::Min)
    }

    /// The larger of a and b, or NaN if either is NaN. In a tie, each gets half of the gradient.
    pub const fn max() -> Self {
        Self::new(Binary::Max)
    }

    /// Computes y, which has the dims that a and b broadcast to.
    pub fn forward<'o>(
        &self,
        a: impl Input,
        b: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[a.tensor()?, b.tensor()?], &mut [y.into()])
    }

    /// Replaces a by y. Only b may broadcast.
    pub fn forward_in_place(&self, a: &mut (impl InputMut + ?Sized), b: impl Input) -> Result<()> {
        self.run(Pass::ForwardInPlace, &one(&b)?, &mut [a.into()])
    }

    /// Returns y as a new tensor, in the format of the first input that has its dims.
    ///
    /// As in PyTorch, y has the narrowest type that holds both inputs, but a scalar does not count beside a
    /// higher rank, nor a bare number beside any tensor. Either is rounded to f32, unless y is f64.
    pub fn apply(&self, a: impl Input, b: impl Input) -> Result<Tensor> {
        let (a, b) = (a.tensor()?, b.tensor()?);
        Tensor::produce(&self.result(&[a, b])?, |y| {
            self.forward(a.into_bare_number(), b.into_bare_number(), y)
        })
    }

    /// Computes the gradients of a and b, each summed over the axes along which it broadcasts.
    /// Either may be skipped. A sum and a difference read only the dims of a and b.
    pub fn backward<'o>(
        &self,
        a: impl Input,
        b: impl Input,
        dy: impl Input,
        da: impl Into<Output<'o>>,
        db: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[a.tensor()?, b.tensor()?, dy.tensor()?],
            &mut [da.into(), db.into()],
        )
    }

    /// Replaces dy by da, and computes db. Only b may broadcast.
    pub fn backward_in_place<'o>(
        &self,
        a: impl Input,
        b: impl Input,
        dy: &mut (impl InputMut + ?Sized),
        db: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::BackwardInPlace, &[a.tensor()?, b.tensor()?], &mut [dy.into(), db.into()])
    }
}

impl Definition for Arithmetic<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Arithmetic(self.function)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (a, b) = (&inputs[0], &inputs[1]);
        let (dims, data_type) = (joint_dims(a.dims(), b.dims(), "b")?, result_type(a, b));
        broadcast_result(inputs, &dims, data_type)
    }
}

impl_operator!(Arithmetic);

/// A result in the format of the first input that has its dims.
pub(super) fn broadcast_result(
    inputs: &[TensorRef<'_>],
    dims: &[usize],
    data_type: DataType,
) -> Result<Spec> {
    match inputs.iter().find(|input| input.dims() == dims) {
        Some(model) => Ok(Spec { data_type, ..model.spec().compact()? }),
        None => Spec::plain(dims, data_type),
    }
}

pub(super) fn result_type(a: &TensorRef<'_>, b: &TensorRef<'_>) -> DataType {
    let weight = |input: &TensorRef<'_>| (!input.is_bare_number(), !input.dims().is_empty());
    match (weight(a).cmp(&weight(b)), a.data_type(), b.data_type()) {
        (Ordering::Greater, heavier, _) | (Ordering::Less, _, heavier) => heavier,
        (_, a, b) if a == b => a,
        (_, DataType::F64, _) | (_, _, DataType::F64) => DataType::F64,
        _ => DataType::F32,
    }
}

/// The dims, with leading 1s added up to this rank.
fn padded(dims: &[usize], rank: usize) -> Few<usize> {
    let mut padded = Few::from_elem(1, rank - dims.len());
    padded.extend_from_slice(dims);
    padded
}

/// The dims that two tensors broadcast to. An error blames the second, by its name.
pub(super) fn joint_dims(a: &[usize], b: &[usize], name: &str) -> Result<Few<usize>> {
    let rank = a.len().max(b.len());
    let mut joint = padded(a, rank);
    for (dim, other) in joint.iter_mut().zip(padded(b, rank)) {
        if *dim == 1 {
            *dim = other;
        } else if other != 1 && other != *dim {
            let name = format_args!("{name} (dims are matched from the last, and any may be 1)");
            return Err(Error::shape(name, a, b));
        }
    }
    Ok(joint)
}

/// The place of a tensor in the rank of y.
fn aligned(tensor: &NamedTensor, rank: usize) -> Place {
    let place = tensor.place.clone().broadcast(tensor.dims());
    (tensor.dims().len()..rank).fold(place, |place, _| place.with_new_axis(0))
}

pub(super) fn lower(
    function: Binary,
    pass: Pass,
    NamedTensors { inputs, outputs, .. }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    inputs.iter().chain(&outputs).try_for_each(|tensor| tensor.expect_float())?;
    let dims = joint_dims(inputs[0].dims(), inputs[1].dims(), "b")?;
    if pass.is_in_place() && *dims != *inputs[0].dims() {
        return Err(Error::shape("a (in place, only b may broadcast)", &dims, inputs[0].dims()));
    }
    // The backward pass has dy in the place of y.
    let result = inputs.get(2).unwrap_or(&outputs[0]);
    result.expect_dims(&dims)?;
    if pass.is_backward() {
        (0..2).try_for_each(|index| outputs[index].expect_dims(inputs[index].dims()))?;
    }
    if outputs.iter().all(|output| output.is_skipped) {
        return Ok(());
    }
    let [a, b] = [0, 1].map(|index| aligned(&inputs[index], dims.len()));
    let nest = Nest::new(&dims, [result.place.clone(), a, b]);
    let wanted = || outputs.iter().enumerate().filter(|(_, output)| !output.is_skipped);
    if nest.volume() == 0 {
        // A gradient may be a sum of no terms.
        return wanted()
            .try_for_each(|(_, output)| builder.zero(output.place.clone(), output.dims()));
    }

    let mut rules = Rules::of_light(&nest.places, objection(function, pass, &nest));
    rules.needs_f64 |= wanted().any(|(_, output)| output.data_type() == DataType::F64);
    let runner = builder.choose(&nest, &rules)?;
    if !pass.is_backward() {
        return match runner {
            Runner::OneDnn => steps::on_onednn(builder, nest, function),
            _ => builder.term(nest, steps::forward_term(function), runner),
        };
    }
    // db comes first, since da may take the place of dy.
    for (input, gradient) in wanted().rev() {
        let (term, sources) = steps::gradient_term(function, input);
        if !(pass.is_in_place() && input == 0 && term == Term::First) {
            let mut terms = nest.select(sources);
            terms.places.insert(0, aligned(gradient, dims.len()));
            builder.summed_term(terms, &padded(gradient.dims(), dims.len()), term, runner)?;
            builder.barrier();
        }
    }
    Ok(())
}

fn objection(function: Binary, pass: Pass, nest: &Nest) -> Option<Objection> {
    const LONG_ROW: usize = 256;
    const PAST_THE_CACHE: usize = 4 << 20;
    let takes_whole = |piece: &Nest| {
        matches!(piece.dims[..], [.., row] if row >= LONG_ROW)
            && steps::dims_for_broadcast(piece).is_some()
    };
    match function {
        _ if pass.is_backward() => Some(Objection::Lacks {
            what: "the gradient of arithmetic",
            reason: "oneDNN has no gradient of arithmetic",
        }),
        Binary::Min | Binary::Max => Some(Objection::Wrong("oneDNN's min and max lose NaN")),
        _ if nest.volume() >= PAST_THE_CACHE => {
            Some(Objection::Slower("ours writes a large result past the cache"))
        }
        _ => {
            let suits = nest.boxes_suit_onednn()
                || matches!(&nest.clone().boxes()[..], [piece] if takes_whole(piece));
            Objection::to_overhead(nest.volume(), suits)
        }
    }
}
