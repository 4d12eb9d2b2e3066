//! A pass of a problem, bound to its inputs.

use std::{error, fmt};

use onednn::{Context, DataType, Layout, Operator, Output, Pass, Plan, Tensor, TensorRef};

use crate::name::{INDICES, X};
use crate::{Problem, Source, Views};

/// It allocates nothing of its own when it runs, and so can be timed.
pub struct Call<'a> {
    pub operator: Box<dyn Operator + 'a>,
    pass: Pass,
    arguments: Vec<TensorRef<'a>>,
    /// The indices that take the place of x in the gradient of a max pooling.
    indices: Option<onednn::Result<Tensor>>,
}

/// This build cannot run the operator of this family.
#[derive(Debug)]
pub struct NoOperator(&'static str);

impl Problem {
    /// Finds the [inputs](Self::inputs) of the pass among the views, and ignores the others. It does
    /// not need the input that a pass in place replaces.
    ///
    /// The gradient of a max pooling lists x as an input, but reads indices. Unless the views hold
    /// some, a forward pass on x finds them now.
    pub fn call<'a>(
        &self,
        pass: Pass,
        views: &Views<'a>,
        context: &'a Context,
    ) -> Result<Call<'a>, NoOperator> {
        let operator = self.op.operator(views, context).ok_or(NoOperator(self.op.family()))?;
        let mut inputs = self.inputs(pass);
        inputs.retain(|input| input.source != Source::Held);
        if let Some(replaced) = self.op.replaced(pass) {
            inputs.remove(replaced);
        }
        let mut indices = None;
        if pass.is_backward() && self.tensor(INDICES).is_some() {
            match views.contains_key(&INDICES) {
                true => inputs[0].name = INDICES,
                false => indices = Some(find_indices(&*operator, views[&X])),
            }
        }
        let arguments = inputs.iter().map(|input| views[&input.name]).collect();
        Ok(Call { operator, pass, arguments, indices })
    }
}

fn find_indices(pooling: &dyn Operator, x: TensorRef<'_>) -> onednn::Result<Tensor> {
    let layouts = pooling.output_layouts(Pass::ForwardTraining, &[x])?;
    let zeros = |(layout, data_type): (Layout, DataType)| Tensor::zeros(layout, data_type);
    let (mut y, mut indices) = (zeros(layouts[0])?, zeros(layouts[1])?);
    pooling.run(Pass::ForwardTraining, &[x], &mut [y.overwrite(), indices.overwrite()])?;
    Ok(indices)
}

impl Call<'_> {
    /// Takes one output for each of [`Problem::outputs`].
    #[inline]
    pub fn run(&self, outputs: &mut [Output<'_>]) -> onednn::Result<()> {
        self.with_arguments(|arguments| self.operator.run(self.pass, arguments, outputs))
    }

    pub fn plan(&self, outputs: &[Output<'_>]) -> onednn::Result<Plan> {
        self.with_arguments(|arguments| self.operator.plan(self.pass, arguments, outputs))
    }

    #[inline]
    fn with_arguments<T>(
        &self,
        work: impl FnOnce(&[TensorRef<'_>]) -> onednn::Result<T>,
    ) -> onednn::Result<T> {
        match &self.indices {
            None => work(&self.arguments),
            Some(Ok(indices)) => work(&[indices.view(), self.arguments[1]]),
            Some(Err(error)) => Err(error.clone()),
        }
    }
}

impl fmt::Display for NoOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} needs the feature `layers`", self.0)
    }
}

impl error::Error for NoOperator {}
