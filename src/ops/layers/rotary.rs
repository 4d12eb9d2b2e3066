//! Rotary position embeddings.

use std::ops::Range;

use super::LayerKey;
use crate::kernel::layers::rotary::Rotation;
use crate::ops::Names::These;
use crate::ops::named::{NamedTensor, NamedTensors};
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Shaped, Tiling, Whole};
use crate::{Context, DataType, Error, Input, InputMut, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "cos", "sin"]), These(&["y"])).replacing(0),
    Signature::new(Pass::Backward, These(&["dy", "cos", "sin"]), These(&["dx"])).replacing(0),
];

/// Turns pairs of elements along the last axis of x: (a, b) becomes (a·cos − b·sin, b·cos + a·sin).
///
/// x has the dims `[…, L, D]`. The tables cos and sin have the dims `[L, P]`, or those of x with P last, where any
/// other may be 1. The first 2P elements of each row turn, and any others stay as they are.
///
/// ```
/// use onednn::{Rotary, TensorRef};
///
/// let (cos, sin) = Rotary::tables(0..1024, 2, 10_000.0)?;
/// let x = TensorRef::new(&[1.0_f32, 0.0], &[1, 2])?;
/// let at_position_3 = Rotary::halves().apply(x, cos.narrow(0, 3, 1)?, sin.narrow(0, 3, 1)?)?;
/// assert_eq!(at_position_3.as_slice::<f32>()?, [3_f64.cos() as f32, 3_f64.sin() as f32]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rotary<'a> {
    is_interleaved: bool,
    context: Option<&'a Context>,
}

impl Rotary<'_> {
    /// Pairs element i with element P + i, as Llama and GPT-NeoX do in transformers.
    pub const fn halves() -> Self {
        Self { is_interleaved: false, context: None }
    }

    /// Pairs element 2i with element 2i + 1, as GPT-J does.
    pub const fn interleaved() -> Self {
        Self { is_interleaved: true, context: None }
    }

    /// The usual tables, in f32, with a row for each position and `dims` / 2 columns. Pair i turns by
    /// position / base^(2i / `dims`).
    pub fn tables(positions: Range<usize>, dims: usize, base: f64) -> Result<(Tensor, Tensor)> {
        if !dims.is_multiple_of(2) {
            return Err(Error::invalid("dims of a rotary table", "an even number", dims));
        }
        if !(base.is_finite() && base > 0.0) {
            return Err(Error::invalid("base of a rotary table", "a finite number above 0", base));
        }
        let table = |function: fn(f64) -> f64| {
            let mut table = Tensor::zeros(&[positions.len(), dims / 2], DataType::F32)?;
            for (row, position) in
                table.as_mut_slice::<f32>()?.chunks_mut((dims / 2).max(1)).zip(positions.clone())
            {
                for (pair, element) in row.iter_mut().enumerate() {
                    *element =
                        function(position as f64 / base.powf((2 * pair) as f64 / dims as f64))
                            as f32;
                }
            }
            Ok(table)
        };
        Ok((table(f64::cos)?, table(f64::sin)?))
    }

    /// Computes y from x.
    pub fn forward<'o>(
        &self,
        x: impl Input,
        cos: impl Input,
        sin: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[x.tensor()?, cos.tensor()?, sin.tensor()?], &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(
        &self,
        x: &mut (impl InputMut + ?Sized),
        cos: impl Input,
        sin: impl Input,
    ) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[cos.tensor()?, sin.tensor()?], &mut [x.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input, cos: impl Input, sin: impl Input) -> Result<Tensor> {
        apply(self, &[x.tensor()?, cos.tensor()?, sin.tensor()?])
    }

    /// Computes the gradient dx from the output's gradient dy.
    pub fn backward<'o>(
        &self,
        dy: impl Input,
        cos: impl Input,
        sin: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[dy.tensor()?, cos.tensor()?, sin.tensor()?], &mut [dx.into()])
    }

    /// Replaces dy by dx.
    pub fn backward_in_place(
        &self,
        dy: &mut (impl InputMut + ?Sized),
        cos: impl Input,
        sin: impl Input,
    ) -> Result<()> {
        self.run(Pass::BackwardInPlace, &[cos.tensor()?, sin.tensor()?], &mut [dy.into()])
    }
}

impl Definition for Rotary<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Rotary { is_interleaved: self.is_interleaved })
    }
}

impl_operator!(Rotary);

/// Checks a table against x, and gives it the rank of x.
fn checked_table(table: &NamedTensor<'_>, x: &[usize]) -> Result<Shaped> {
    let Some((&len, leading)) = x.split_last() else {
        return Err(Error::invalid("x", "the dims […, L, D]", "a scalar"));
    };
    let pairs = table.dims().last().map_or(len / 2, |&pairs| pairs.min(len / 2));
    let shared =
        if table.dims().len() == 2 { &leading[leading.len().saturating_sub(1)..] } else { leading };
    let expected = [shared, &[pairs]].concat();
    if table.dims().last() != Some(&pairs) {
        let name = format_args!(
            "{} (which has up to one element for each pair of x, of dims {x:?})",
            table.name
        );
        return Err(Error::shape(name, &expected, table.dims()));
    }
    table.expect_broadcast_to(&expected)?;
    Ok(table.shaped().with_rank(x.len()))
}

pub(super) fn lower(
    is_interleaved: bool,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let [x, cos, sin] = &tensors.inputs[..] else { unreachable!("the tensors fit the signature") };
    let y = tensors.outputs[0].checked(x.dims())?;
    sin.expect_dims(cos.dims())?;
    let [cos, sin] = [checked_table(cos, x.dims())?, checked_table(sin, x.dims())?];
    whole.needs_kernels("a rotary embedding")?;
    if !y.is_wanted() {
        return Ok(());
    }
    if cos.len() == 0 {
        return if pass.is_in_place() { Ok(()) } else { whole.copy(&y, &x.shaped()) };
    }
    let kernel = Rotation { is_interleaved, is_reversed: pass.is_backward() };
    whole.in_parallel(y.len(), |whole| {
        whole.tiles(
            [&y, &x.shaped(), &cos, &sin],
            Tiling { heads: 3, tail: 1, budget: None },
            |tile, [y, x, cos, sin]| tile.run(kernel, &[&y], &[&x, &cos, &sin]),
        )
    })
}
