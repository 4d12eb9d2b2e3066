//! What matmul, linear and convolution share: their sums of products, and what is fused after them.
//!
//! Each term of such a layer links an element of x, one of w and one of y. Each of y, dx and dw sums
//! the products of the other two tensors over the terms that link it, so one function gives all three.

use onednn::Activation;
use onednn::Pass::{BackwardData, BackwardWeights, Forward};

use crate::array::stride;
use crate::name::*;
use crate::{
    Arrays, Contents, Description, Operand, Random, Settings, Signature, Spelling, activation,
};

/// The elements of an output, each computed on request.
pub struct Elements<'a> {
    pub len: usize,
    /// About how many products make an element.
    pub terms: usize,
    pub(crate) at: Box<dyn Fn(usize) -> f64 + 'a>,
}

impl Elements<'_> {
    /// The element at a row-major position.
    pub fn at(&self, position: usize) -> f64 {
        (self.at)(position)
    }

    pub fn all(&self) -> Vec<f64> {
        (0..self.len).map(&self.at).collect()
    }
}

/// An axis of one tensor, or several that lie side by side.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) len: usize,
    pub(crate) stride: usize,
}

impl Extent {
    /// Stands for an axis that a tensor lacks.
    pub(crate) const NONE: Self = Self { len: 1, stride: 1 };

    pub(crate) fn of(dims: &[usize], axis: usize) -> Self {
        Self { len: dims[axis], stride: stride(dims, axis) }
    }
}

/// A layer has a term for each way to choose one link from each of its axes.
/// Both arrays are in the order x, w, y.
pub(crate) struct Axis {
    pub(crate) extents: [Extent; 3],
    /// Each link is a position along each of the extents.
    pub(crate) links: Vec<[usize; 3]>,
}

impl Axis {
    /// The tensors advance together, but for those that broadcast.
    pub(crate) fn shared(extents: [Extent; 3]) -> Self {
        let len = extents.iter().map(|extent| extent.len).find(|&len| len != 1).unwrap_or(1);
        Self { extents, links: (0..len).map(|i| extents.map(|extent| i % extent.len)).collect() }
    }
}

/// The links of an axis, sorted by the position in the output that they add to.
struct Sorted {
    output: Extent,
    /// For each position, the offsets of each pair of factors.
    pairs: Vec<Vec<[usize; 2]>>,
    terms: usize,
}

/// The elements of y, dx or dw, with nothing fused.
pub(crate) fn sums<'a>(axes: Vec<Axis>, output: Name, inputs: &'a Arrays) -> Elements<'a> {
    let (result, factors, names) = match output {
        DX => (0, [1, 2], [W, DY]),
        DW => (1, [0, 2], [X, DY]),
        _ => (2, [0, 1], [X, W]),
    };
    let sort = |Axis { extents, links }| {
        let mut pairs = vec![Vec::new(); extents[result].len];
        for link in &links {
            pairs[link[result]].push(factors.map(|factor| link[factor] * extents[factor].stride));
        }
        Sorted { output: extents[result], terms: links.len().div_ceil(pairs.len().max(1)), pairs }
    };
    let mut axes = Vec::from_iter(axes.into_iter().map(sort));
    // The longest loop runs innermost.
    axes.sort_by_key(|axis| axis.terms);
    let factors = names.map(|name| &inputs[&name].values[..]);
    Elements {
        len: axes.iter().map(|axis| axis.output.len).product(),
        terms: axes.iter().map(|axis| axis.terms.max(1)).product(),
        at: Box::new(move |position| {
            let pairs = axes.iter().map(|axis| {
                let Extent { len, stride } = axis.output;
                &axis.pairs[position / stride % len][..]
            });
            sum(&Vec::from_iter(pairs), factors, [0; 2])
        }),
    }
}

fn sum(axes: &[&[[usize; 2]]], [a, b]: [&[f64]; 2], start: [usize; 2]) -> f64 {
    let pairs = axes[0].iter().map(|pair| [start[0] + pair[0], start[1] + pair[1]]);
    match &axes[1..] {
        [] => pairs.map(|at| a[at[0]] * b[at[1]]).sum(),
        inner => pairs.map(|at| sum(inner, [a, b], at)).sum(),
    }
}

/// What a linear layer or a convolution does to its sums, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fused {
    pub has_bias: bool,
    pub has_residual: bool,
    pub activation: Option<Activation>,
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, W, BIAS, RESIDUAL], &[Y]),
    Signature::new(BackwardData, &[DY, W], &[DX]),
    Signature::new(BackwardWeights, &[X, DY], &[DW, D_BIAS]),
];

impl Fused {
    pub const BIASED: Self = Self { has_bias: true, has_residual: false, activation: None };

    /// Returns `None` unless the name is `layer`, or that with an activation, as in `linear+relu`.
    pub(crate) fn read(layer: &str, name: &str, settings: &Settings) -> Option<Self> {
        let activation = match name.strip_prefix(layer)? {
            "" => None,
            rest => Some(activation::read(rest.strip_prefix('+')?, settings)?),
        };
        let has = |name| settings.dims_of(name).is_some();
        Some(Self { has_bias: has(BIAS), has_residual: has(RESIDUAL), activation })
    }

    pub(crate) fn random(random: &mut Random) -> Self {
        Self {
            has_bias: random.one_in(2),
            has_residual: random.one_in(2),
            activation: random.one_in(5).then(|| random.pick(&activation::ACTIVATIONS)),
        }
    }

    pub(crate) fn spell(&self, mut layer: Spelling) -> Spelling {
        let Some(activation) = self.activation.map(|it| it.spelling()) else { return layer };
        layer.settings.extend(activation.settings);
        layer.constant(c"activation", activation.kind)
    }

    /// A layer with an activation has no gradients.
    pub(crate) fn signatures(&self) -> &'static [Signature] {
        if self.activation.is_some() { &SIGNATURES[..1] } else { SIGNATURES }
    }

    /// y, and the tensors that are added to it.
    pub(crate) fn tensors(&self, y: &[usize], bias: &[usize]) -> [Operand; 3] {
        [
            Operand::data(Y, y),
            Operand::new(BIAS, bias, Contents::Ordinary).held_if(self.has_bias),
            Operand::data(RESIDUAL, y).held_if(self.has_residual),
        ]
    }

    /// The elements of any output but the gradient of the bias. `channels` is the bias's extent in y.
    pub(crate) fn elements<'a>(
        &self,
        axes: Vec<Axis>,
        channels: Extent,
        output: Name,
        inputs: &'a Arrays,
    ) -> Option<Elements<'a>> {
        let sums = (output != D_BIAS).then(|| sums(axes, output, inputs))?;
        if output != Y {
            return Some(sums);
        }
        let (bias, residual, fused) = (inputs.get(&BIAS), inputs.get(&RESIDUAL), self.activation);
        let at = move |position: usize| {
            let y = (sums.at)(position)
                + bias.map_or(0.0, |bias| bias.values[position / channels.stride % channels.len])
                + residual.map_or(0.0, |residual| residual.values[position]);
            fused.map_or(y, |fused| activation::value(fused, y))
        };
        Some(Elements { at: Box::new(at), ..sums })
    }
}

pub(crate) fn bias_gradient(channels: Extent, inputs: &Arrays) -> Vec<f64> {
    let mut sums = vec![0.0; channels.len];
    for (position, dy) in inputs[&DY].iter().enumerate() {
        sums[position / channels.stride % channels.len] += dy;
    }
    sums
}
