//! What a convolution and its transpose share: their operands, their checks and their class.

use super::swept::ConvolutionClass;
use super::window::{Window, WindowAxis, refuse_vast_padding};
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{
    self, Bias, DiffBias, DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights,
};
use crate::primitive::operation::{Contract, Operand, Operation};
use crate::{Error, Result};

const MAX_GENERATED_REACH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Forward,
    BackwardData,
    BackwardWeights,
}

impl Direction {
    /// Those of the source, the weights, the bias and the destination, or of their gradients.
    pub(super) fn roles(self) -> [Role; 4] {
        match self {
            Self::Forward => [Src(0), Weights, Bias, Dst],
            Self::BackwardData => [DiffSrc, Weights, Bias, DiffDst],
            Self::BackwardWeights => [Src(0), DiffWeights, DiffBias, DiffDst],
        }
    }

    /// The two factors come first.
    pub(super) fn operands(
        self,
        [x, w, y]: [&MemoryDesc; 3],
        bias: Option<&MemoryDesc>,
    ) -> [Option<Operand>; 4] {
        let factor = |role, desc| Some(Operand::open_input(role, desc));
        let output = |role, desc| Some(Operand::output(role, desc));
        match self {
            Self::Forward => {
                let bias = bias.map(|bias| Operand::input(Bias, bias));
                [factor(Src(0), x), factor(Weights, w), bias, output(Dst, y)]
            }
            Self::BackwardData => {
                [factor(DiffDst, y), factor(Weights, w), None, output(DiffSrc, x)]
            }
            Self::BackwardWeights => {
                let diff_bias = bias.and_then(|bias| output(DiffBias, bias));
                [factor(Src(0), x), factor(DiffDst, y), output(DiffWeights, w), diff_bias]
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Filter {
    pub(super) direction: Direction,
    pub(super) window: Window,
    /// Whether the window slides over the destination, and not over the source.
    pub(super) is_transposed: bool,
}

struct Tensors<'a> {
    src: &'a Operand,
    weights: &'a Operand,
    dst: &'a Operand,
    /// The one of `src` and `dst` over which the window slides.
    image: &'a Operand,
    /// The other, which has a position for each window.
    features: &'a Operand,
}

impl Tensors<'_> {
    fn groups(&self) -> usize {
        let weights = self.weights.dims();
        if weights.len() > self.src.dims().len() { weights[0] } else { 1 }
    }
}

impl Filter {
    fn tensors<'a>(&self, operation: &'a Operation) -> Tensors<'a> {
        let [src, weights, _, dst] = self.direction.roles();
        let [src, weights, dst] = [src, weights, dst].map(|role| operation.operand(role));
        let [image, features] = if self.is_transposed { [dst, src] } else { [src, dst] };
        Tensors { src, weights, dst, image, features }
    }

    /// Once the ranks have been checked.
    pub(super) fn axes(&self, operation: &Operation) -> Result<Vec<WindowAxis>> {
        let Tensors { image, weights, .. } = self.tensors(operation);
        let (input, weights) = (&image.dims()[2..], weights.dims());
        self.window.axes(input, &weights[weights.len() - input.len()..], false)
    }

    pub(super) fn validate(&self, operation: &Operation) -> Result<Contract> {
        let Tensors { weights, image, features, .. } = self.tensors(operation);
        image.expect_rank(3, 5)?;
        let (rank, batch) = (image.dims().len(), image.dims()[0]);
        weights.expect_rank(rank, rank + 1)?;
        let (groups, group) = weights.dims().split_at(weights.dims().len() - rank);
        let [outputs, inputs] = [0, 1].map(|axis| group[axis] * groups.iter().product::<usize>());
        let [of_image, of_features] =
            if self.is_transposed { [outputs, inputs] } else { [inputs, outputs] };
        image.expect_dims(&[&[batch, of_image], &image.dims()[2..]].concat())?;
        let positions = Vec::from_iter(self.axes(operation)?.iter().map(WindowAxis::output));
        features.expect_dims(&[&[batch, of_features], &positions[..]].concat())?;
        let [_, _, bias, _] = self.direction.roles();
        operation.optional(bias).map_or(Ok(()), |bias| bias.expect_dims(&[outputs]))?;

        let factors = [0, 1].map(|index| operation.operands[index].role);
        let contract = match operation.is_integer_product() {
            true => Contract::of_integer_product(operation)?,
            false => Contract::of_layer(operation)
                .and_then(|it| operation.expect_types_of_product(factors).map(|()| it))?,
        };
        operation.refuse_more_than_zeros(&contract)?;
        if self.direction != Direction::Forward {
            return Ok(contract);
        }
        let takes_post_ops = (operation.attributes.sums() <= 1, "it takes one sum, and any others");
        Ok(Contract { takes_post_ops, ..contract })
    }

    pub(super) fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let Tensors { src, weights, dst, image, features } = self.tensors(operation);
        let axes = self.axes(operation)?;
        operation.refuse_size_and_gaps(&[])?;
        refuse_vast_padding(image.dims()[1], &axes)?;
        // With these weights, the generators give up before they lay out their tables.
        if is_vast(&axes) && !weights.is_row_major() {
            let what = format_args!(
                "a kernel or a padding of over {MAX_GENERATED_REACH} positions, with these weights,"
            );
            return Err(Error::unsupported(what, "give them in row-major order"));
        }
        let for_each_channel = |terms: &Operand, of: &Operand| {
            terms.dims().iter().product::<usize>() / of.dims()[1].max(1)
        };
        if operation.optional(DiffBias).is_some() {
            operation.refuse_long_sums(for_each_channel(dst, dst))?;
        }
        operation.refuse_long_sums(match self.direction {
            Direction::Forward => for_each_channel(weights, dst),
            Direction::BackwardData => for_each_channel(weights, src),
            Direction::BackwardWeights => for_each_channel(features, features),
        })
    }

    /// Whether the random tests have covered the convolution that does the work, and its post-ops.
    pub(super) fn is_swept(&self, operation: &Operation, implementation: &str) -> bool {
        let tensors = self.tensors(operation);
        let (Tensors { src, dst, image, .. }, groups) = (&tensors, tensors.groups());
        let summed = match self.direction {
            Direction::Forward => src,
            Direction::BackwardData => dst,
            Direction::BackwardWeights => image,
        };
        let written = dst.dims()[1] / groups;
        let class = ConvolutionClass {
            is_backward_weights: self.direction == Direction::BackwardWeights,
            is_data_gradient: matches!(
                (self.direction, self.is_transposed),
                (Direction::BackwardData, false) | (Direction::Forward, true)
            ),
            data_type: operation.operands[0].desc.data_type(),
            axes: &self.axes(operation).expect("it is valid"),
            compensates: operation.is_integer_product() && operation.compensates(),
            groups,
            summed_channels: summed.dims()[1] / groups,
            src_channels: image.dims()[1],
            is_src_blocked: !image.layout().blocks.is_empty(),
            are_weights_blocked: !tensors.weights.layout().blocks.is_empty(),
            channels_with_post_op: operation.attributes.operands().next().map(|_| written),
        };
        class.is_swept(implementation) && operation.has_post_ops_of_product(1, written)
    }
}

/// The time and memory to generate code grow with the square of a window's reach.
fn is_vast(axes: &[WindowAxis]) -> bool {
    axes.iter().any(|axis| axis.kernel.max(axis.before).max(axis.after) > MAX_GENERATED_REACH)
}
