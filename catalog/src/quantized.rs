//! The operators' forms for tensors of bytes.

use std::collections::BTreeMap;

use onednn::{Context, Dequantize, Matmul, Operator, Quantize, QuantizedPooling, Scale};

use crate::name::*;
use crate::{Op, Problem, Views};

/// The scale of each tensor that holds bytes.
pub type Scales<'a> = BTreeMap<Name, Scale<'a>>;

impl Problem {
    /// The operator that computes the forward pass on the numbers that the bytes stand for, so that
    /// the [reference](Self::reference) holds for it too. Returns `None` if there is none.
    pub fn quantized<'a>(
        &self,
        views: &Views<'a>,
        scales: &Scales<'a>,
        context: &'a Context,
    ) -> Option<Box<dyn Operator + 'a>> {
        let [x, w, y, residual] = [X, W, Y, RESIDUAL].map(|name| scales.get(&name).copied());
        let mut product = match &self.op {
            Op::Convolution(op) => op.layer(views, context).quantized(x?, w?),
            Op::Linear(op) => op.layer(views, context).quantized(x?, w?),
            Op::Matmul(_) => Matmul::new().context(context).quantized(x?, w?),
            Op::Pooling(op) => {
                let pooling = op.layer(context).quantized(x?);
                return Some(Box::new(y.into_iter().fold(pooling, QuantizedPooling::output)));
            }
            Op::Reorder => {
                return match (x, y) {
                    (None, Some(y)) => Some(Box::new(Quantize::new(y).context(context))),
                    (Some(x), None) => Some(Box::new(Dequantize::new(x).context(context))),
                    _ => None,
                };
            }
            _ => return None,
        };
        if let Some(scale) = residual {
            product = product.residual(views.get(&RESIDUAL)?, scale);
        }
        Some(Box::new(y.map_or(product, |y| product.output(y))))
    }
}
