//! The transposed convolution, whose terms are those of a convolution from its y to its x.

use std::iter::zip;

use crate::array::{volume, with_rank};
use crate::name::*;
use crate::product::{Extent, bias_gradient};
use crate::{
    Arrays, Class, Contents, ConvolutionOp, Description, Elements, Fused, Op, Operand, Problem,
    Settings, Signature, Sizes, Slide, Spelling, Window, convolution,
};

#[derive(Clone, Debug, PartialEq)]
pub struct TransposedOp {
    /// The dims of its weights are `[in, out / groups, …]`.
    pub layer: ConvolutionOp,
    pub output_padding: Option<Vec<usize>>,
}

/// `transposed_convolution` takes the settings of a convolution, and the list `output_padding`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let layer = ConvolutionOp::read("transposed_convolution", name, settings)?;
    let transposed = TransposedOp { layer, output_padding: settings.counts("output_padding") };
    Some(Problem::new(Op::Transposed(transposed), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let Problem { op, dims: y } = convolution::random(sizes);
    let (Op::Convolution(mut layer), random) = (op, &mut sizes.random) else { unreachable!() };
    let [_, x] = layer.images(&y);
    // Networks mostly double their images, with windows that overlap or do not.
    if random.one_in(4) {
        let slide = random.pick(&[Slide::new(2, 2, 0), Slide::new(4, 2, 1), Slide::new(3, 2, 1)]);
        layer.w[2..].fill(slide.kernel);
        layer.window = Window::of(&vec![slide; x.len() - 2]);
    }
    let further = zip(layer.slides(), &x[2..]).map(|(slide, &len)| {
        let least = (slide.padded(0) + 1).saturating_sub(slide.reach(len - 1, 0) + slide.span());
        random.below(slide.stride.max(slide.dilation)).max(least)
    });
    let transposed = TransposedOp { output_padding: Some(further.collect()), layer };
    Problem::new(Op::Transposed(transposed), &x[usize::from(x[0] == 1 && random.one_in(6))..])
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let layer = |outputs, groups, slide: Slide, further| {
        let (w, window) =
            (vec![x[1], outputs, slide.kernel, slide.kernel], Window::of(&[slide; 2]));
        let layer = ConvolutionOp { w, groups, window, fused: Fused::BIASED };
        Problem::new(
            Op::Transposed(TransposedOp { layer, output_padding: Some(vec![further]) }),
            &x,
        )
    };
    let dilated = Slide { dilation: 3, after: 0, ..Slide::new(2, 1, 1) };
    vec![
        layer(3, 1, Slide::new(2, 2, 0), 0),
        layer(2, 2, Slide::new(3, 2, 1), 1),
        layer(1, x[1], dilated, 2),
    ]
}

impl TransposedOp {
    /// The dims of x and y, with a batch axis.
    fn images(&self, x: &[usize]) -> [Vec<usize>; 2] {
        let (x, w) = (with_rank(x, self.layer.w.len()), &self.layer.w);
        let further = self.output_padding.as_deref().unwrap_or(&[0]).iter().cycle();
        let positions =
            zip(zip(self.slides(), &x[2..]), further).map(|((slide, &len), further)| {
                (slide.reach(len - 1, 0) + slide.span() + further).saturating_sub(slide.padded(0))
            });
        let y = [x[0], w[1] * self.layer.groups].into_iter().chain(positions).collect();
        [x, y]
    }

    /// About how many products make an element of y.
    pub(crate) fn terms(&self) -> usize {
        let ConvolutionOp { w, groups, .. } = &self.layer;
        w[0] / groups * volume(&w[2..])
    }
}

impl Description for TransposedOp {
    fn family(&self) -> &'static str {
        "transposed convolution"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        self.layer.signatures()
    }

    fn spelling(&self) -> Spelling {
        let layer = Spelling { kind: "TRANSPOSED_CONVOLUTION", ..self.layer.spelling() };
        self.output_padding.iter().fold(layer, |it, list| it.integers(c"output_padding", list))
    }

    fn flawed(&self, x: &[usize]) -> Vec<Op> {
        let changed = |change: &dyn Fn(&mut Self)| {
            let mut flawed = self.clone();
            change(&mut flawed);
            Op::Transposed(flawed)
        };
        let slide = self.slides()[0];
        vec![
            changed(&|it| it.layer.groups = 0),
            changed(&|it| it.layer.groups = x[1] + 1),
            changed(&|it| it.layer.window.stride = Some(vec![0])),
            changed(&|it| it.layer.window.stride = Some(vec![usize::MAX])),
            changed(&|it| it.layer.window.dilation = Some(vec![0])),
            changed(&|it| it.layer.window.padding = Some(vec![usize::MAX])),
            changed(&|it| it.output_padding = Some(vec![0; x.len()])),
            // The padding takes back what is added, so that y keeps its dims.
            changed(&|it| {
                let excess = slide.stride.max(slide.dilation);
                it.output_padding.iter_mut().flatten().for_each(|further| *further += excess);
                it.layer.window.end_padding = Some(vec![slide.after + excess]);
            }),
        ]
    }

    fn fused(&self) -> Option<Fused> {
        Some(self.layer.fused)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let [_, y] = self.images(x);
        let w = Operand::new(W, &self.layer.w, Contents::Weights { terms: self.terms() });
        let results = self.layer.fused.tensors(&y[y.len() - x.len()..], &y[1..2]);
        [Operand::data(X, x), w].into_iter().chain(results).collect()
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> crate::Made<'a> {
        use crate::With;
        use onednn::TransposedConvolution as Layer;

        let ConvolutionOp { groups, window, fused, .. } = &self.layer;
        let layer = Layer::new()
            .groups(*groups)
            .with(window.stride.as_deref(), Layer::stride)
            .with(window.padding.as_deref(), Layer::padding)
            .with(window.end_padding.as_deref(), Layer::end_padding)
            .with(window.dilation.as_deref(), Layer::dilation)
            .with(self.output_padding.as_deref(), Layer::output_padding)
            .with(views.get(&BIAS), Layer::bias)
            .with(views.get(&RESIDUAL), Layer::residual)
            .with(fused.activation, Layer::activation);
        Some(Box::new(layer.context(context)))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let channels = Extent::of(&self.images(x)[1], 1);
        let elements = self.elements(x, output, inputs);
        elements.map_or_else(|| bias_gradient(channels, inputs), |it| it.all())
    }

    fn elements<'a>(&self, x: &[usize], output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        let [x, y] = self.images(x);
        let mut axes = self.layer.axes(&y, &x);
        for axis in &mut axes {
            axis.extents.reverse();
            axis.links.iter_mut().for_each(|link| link.reverse());
        }
        self.layer.fused.elements(axes, Extent::of(&y, 1), output, inputs)
    }

    fn slides(&self) -> Vec<Slide> {
        self.layer.slides()
    }
}
