//! The lookup of rows in a table.

use super::{INDICES, Indexed, LayerKey};
use crate::kernel::layers::embedding::{Lookup, Table, TableGradient};
use crate::ops::Names::These;
use crate::ops::named::NamedTensors;
use crate::ops::{Call, Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::Whole;
use crate::tensor::Spec;
use crate::{Context, Error, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&[INDICES, "table"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&[INDICES, "dy"]), These(&["d_table"])),
];

/// Looks up a row of a table for each index.
///
/// The table has the dims `[rows, D]`. The indices are i32, u32 or i64, of any dims, and y has those and then D. An
/// index outside the table is an error, and nothing is written.
///
/// ```
/// use onednn::{Embedding, TensorRef};
///
/// let table = TensorRef::new(&[0.0_f32, 0.5, 1.0, 1.5, 2.0, 2.5], &[3, 2])?;
/// assert_eq!(Embedding::new().apply(&[2_u32, 0], table)?.as_slice::<f32>()?, [2.0, 2.5, 0.0, 0.5]);
/// assert!(Embedding::new().apply(&[3_u32], table).is_err());
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Embedding<'a> {
    context: Option<&'a Context>,
}

impl Embedding<'_> {
    /// A lookup on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    /// Copies the rows that the indices name to y.
    pub fn forward<'o>(
        &self,
        indices: impl Input,
        table: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[indices.tensor()?, table.tensor()?], &mut [y.into()])
    }

    /// Returns y as a new plain tensor, in the type of the table.
    pub fn apply(&self, indices: impl Input, table: impl Input) -> Result<Tensor> {
        apply(self, &[indices.tensor()?, table.tensor()?])
    }

    /// Computes the gradient of the table from the output's gradient dy. If `d_table` accumulates, only the rows
    /// that the indices name are touched.
    pub fn backward<'o>(
        &self,
        indices: impl Input,
        dy: impl Input,
        d_table: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[indices.tensor()?, dy.tensor()?], &mut [d_table.into()])
    }
}

impl Definition for Embedding<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Embedding)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        Spec::plain(
            &output_dims(inputs[0].dims(), "table", inputs[1].dims())?,
            inputs[1].data_type(),
        )
    }

    fn other_results(&self, _: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        Ok(vec![inputs[1].spec().compact()?])
    }
}

impl_operator!(Embedding);

fn output_dims(indices: &[usize], name: &str, table: &[usize]) -> Result<Vec<usize>> {
    match *table {
        [_, len] => Ok([indices, &[len]].concat()),
        _ => Err(Error::invalid(name, "the dims [rows, D]", format_args!("{table:?}"))),
    }
}

pub(super) fn indexed(call: &Call<'_>) -> Indexed {
    let table =
        if call.pass.is_backward() { call.outputs[0].spec() } else { call.inputs[1].spec() };
    Indexed { count: table.layout.dims()[0], things: "rows of the table", may_be_none: false }
}

pub(super) fn lower(
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (indices, input, output) = (&tensors.inputs[0], &tensors.inputs[1], &tensors.outputs[0]);
    let (table, y) = if pass.is_backward() { (output, input) } else { (input, output) };
    indices.expect_index()?;
    y.expect_dims(&output_dims(indices.dims(), &table.name, table.dims())?)?;
    whole.needs_kernels("an embedding")?;
    whole.routine("native:embedding", move |call, perform| {
        let (indices, max_threads) = (call.input(0)?, call.threads);
        let output = call.output(0).expect("a routine runs only if it has something to write");
        if pass.is_backward() {
            return perform(&TableGradient {
                indices,
                dy: call.input(1)?,
                d_table: output,
                max_threads,
            });
        }
        let table = match call.quantized(1) {
            Some(table) => Table::Quantized(table),
            None => Table::Floats(call.input(1)?),
        };
        perform(&Lookup { indices, table, y: output, max_threads })
    });
    Ok(())
}
