//! An operation as candle's autograd calls it.

use std::iter::zip;

use candle_core::backend::BackendStorage;
use candle_core::op::BackpropOp;
use candle_core::{
    CpuStorage, CustomOp1, CustomOp2, CustomOp3, DType, Error, Layout, Result, Shape, Storage,
    Tensor,
};
use onednn::{bf16, f16};

use crate::operation::Operation;
use crate::storage::{Stored, produce, read_together, views};

/// Evaluates `$body` with `$T` as the element type of the first tensor.
macro_rules! with_float {
    ($operation:expr, $tensors:expr, $T:ident => $body:expr) => {
        match $tensors[0].0.dtype() {
            DType::F32 => with_float!($T = f32, $body),
            DType::F64 => with_float!($T = f64, $body),
            DType::BF16 => with_float!($T = bf16, $body),
            DType::F16 => with_float!($T = f16, $body),
            other => Err(Error::UnsupportedDTypeForOp(other, $operation.name).bt()),
        }
    };
    ($T:ident = $float:ty, $body:expr) => {{
        type $T = $float;
        $body
    }};
}

impl Operation {
    fn result(&self, inputs: &[Stored<'_>]) -> Result<(CpuStorage, Shape)> {
        with_float!(self, inputs, T => {
            let inputs = views::<T>(inputs)?;
            let dims = self.result_dims(&inputs).map_err(Error::wrap)?;
            // SAFETY: `forward` gives the one output to an operator, and returns its outcome.
            let mut results = unsafe {
                produce::<T>(&[(&dims, true)], |mut y| self.forward(&inputs, &mut y))
            }?;
            Ok((results.remove(0), dims.into()))
        })
    }

    /// Those of the inputs that a variable leads to.
    fn gradients<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<[Option<Tensor>; N]> {
        let wanted = inputs.map(|input| (input.dims(), input.track_op()));
        let results = read_together(&[&inputs[..], &[y, dy]].concat(), self.name, |stored| {
            with_float!(self, stored, T => {
                let views = views::<T>(stored)?;
                let (inputs, y_and_dy) = views.split_last_chunk().expect("both were added above");
                // SAFETY: `backward` gives each output to an operator, and stops at the first failure.
                unsafe { produce::<T>(&wanted, |outputs| self.backward(inputs, y_and_dy, outputs)) }
            })
        })?;
        let mut gradients = zip(results, wanted).map(|(storage, (dims, is_wanted))| {
            is_wanted.then(|| {
                Tensor::from_storage(Storage::Cpu(storage), dims, BackpropOp::none(), false)
            })
        });
        Ok(inputs.map(|_| gradients.next().flatten()))
    }
}

impl CustomOp1 for Operation {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        self.result(&[(x, layout)])
    }

    fn bwd(&self, x: &Tensor, y: &Tensor, dy: &Tensor) -> Result<Option<Tensor>> {
        self.gradients([x], y, dy).map(|[dx]| dx)
    }
}

impl CustomOp2 for Operation {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(
        &self,
        a: &CpuStorage,
        a_layout: &Layout,
        b: &CpuStorage,
        b_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.result(&[(a, a_layout), (b, b_layout)])
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        self.gradients([a, b], y, dy).map(Into::into)
    }
}

impl CustomOp3 for Operation {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(
        &self,
        a: &CpuStorage,
        a_layout: &Layout,
        b: &CpuStorage,
        b_layout: &Layout,
        c: &CpuStorage,
        c_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.result(&[(a, a_layout), (b, b_layout), (c, c_layout)])
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        self.gradients([a, b, c], y, dy).map(Into::into)
    }
}
