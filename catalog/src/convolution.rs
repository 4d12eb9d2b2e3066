//! The convolution, with one to three spatial axes. x may lack its batch axis.

use std::iter::zip;

use crate::array::{volume, with_rank};
use crate::name::*;
use crate::product::{Axis, Extent, bias_gradient};
use crate::{
    Arrays, Class, Contents, Description, Elements, Fused, Op, Operand, Problem, Settings,
    Signature, Sizes, Slide, Spelling, Window,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ConvolutionOp {
    /// The dims `[out, in / groups, …]`.
    pub w: Vec<usize>,
    pub groups: usize,
    pub window: Window,
    pub fused: Fused,
}

/// `convolution` takes `groups`, and the settings of a [`Window`].
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let convolution = ConvolutionOp::read("convolution", name, settings)?;
    Some(Problem::new(Op::Convolution(convolution), settings.dims_of(X)?))
}

/// What `swept.rs` trusts rests on these draws, and on those of the window.
pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let (groups, mut inputs, mut outputs) = match sizes.random.below(8) {
        0 | 1 => (sizes.channels().max(1), 1, sizes.random.pick(&[1, 1, 1, 2])),
        2 | 3 => (sizes.random.pick(&[2, 3, 4, 32]), sizes.channels(), sizes.channels()),
        _ => (1, sizes.channels(), sizes.channels()),
    };
    let (mut spatial, slides) = sizes.slides(true);
    // Networks have even sizes, and most generated code for 16 bits is trusted only with those.
    if sizes.random.one_in(3) {
        let channels = [&mut inputs, &mut outputs].into_iter().filter(|dim| **dim > 1);
        channels.chain(&mut spatial).for_each(|dim| *dim = dim.next_multiple_of(2));
    }
    let x = [&[sizes.batch(), groups * inputs], &spatial[..]].concat();
    let problem = Problem::convolution(&x, groups * outputs, groups, &slides);
    if sizes.is_for_call() { problem.fusing(Fused::random(sizes.random)) } else { problem }
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![Problem::convolution(&x, 2, 1, &[Slide::new(2, 2, 1); 2]).fusing(Fused::BIASED)]
}

impl Problem {
    pub fn convolution(x: &[usize], outputs: usize, groups: usize, slides: &[Slide]) -> Self {
        let mut w = vec![outputs, x[x.len() - slides.len() - 1] / groups];
        w.extend(slides.iter().map(|slide| slide.kernel));
        let (window, fused) = (Window::of(slides), Fused::default());
        Self::new(Op::Convolution(ConvolutionOp { w, groups, window, fused }), x)
    }
}

impl ConvolutionOp {
    /// Returns `None` unless the name is `layer`, or that with an activation.
    pub(crate) fn read(layer: &str, name: &str, settings: &Settings) -> Option<Self> {
        Some(Self {
            fused: Fused::read(layer, name, settings)?,
            w: settings.dims_of(W)?.to_vec(),
            groups: settings.count("groups").unwrap_or(1),
            window: Window::read(settings),
        })
    }

    #[cfg(feature = "layers")]
    pub(crate) fn layer<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> onednn::Convolution<'a> {
        use crate::With;
        use onednn::Convolution;

        let convolution = Convolution::new()
            .groups(self.groups)
            .with(self.window.stride.as_deref(), Convolution::stride)
            .with(self.window.padding.as_deref(), Convolution::padding)
            .with(self.window.end_padding.as_deref(), Convolution::end_padding)
            .with(self.window.dilation.as_deref(), Convolution::dilation)
            .with(views.get(&BIAS), Convolution::bias)
            .with(views.get(&RESIDUAL), Convolution::residual)
            .with(self.fused.activation, Convolution::activation);
        convolution.context(context)
    }

    /// The dims of x and y, with a batch axis.
    pub(crate) fn images(&self, x: &[usize]) -> [Vec<usize>; 2] {
        let x = with_rank(x, self.w.len());
        let positions = zip(self.slides(), &x[2..]).map(|(slide, &input)| slide.output(input));
        let y = [x[0], self.w[0]].into_iter().chain(positions).collect();
        [x, y]
    }

    /// The terms that link two images with a batch axis.
    pub(crate) fn axes(&self, x: &[usize], y: &[usize]) -> Vec<Axis> {
        let (w, of) = (&self.w, Extent::of);
        // A filter sees the channels of its group, and has a kernel for each.
        let (filters, depth) = (w[0], w[1]);
        let channel_link = |kernel: usize| {
            let filter = kernel / depth;
            [filter / (filters / self.groups) * depth + kernel % depth, kernel, filter]
        };
        let channels = Axis {
            extents: [of(x, 1), Extent { len: filters * depth, ..of(w, 1) }, of(y, 1)],
            links: (0..filters * depth).map(channel_link).collect(),
        };
        let mut axes = vec![Axis::shared([of(x, 0), Extent::NONE, of(y, 0)]), channels];
        for (slide, axis) in zip(self.slides(), 2..) {
            let mut links = Vec::new();
            for window in 0..y[axis] {
                let link = |tap| Some([slide.position(window, tap, x[axis])?, tap, window]);
                links.extend((0..slide.kernel).filter_map(link));
            }
            axes.push(Axis { extents: [of(x, axis), of(w, axis), of(y, axis)], links });
        }
        axes
    }
}

impl Description for ConvolutionOp {
    fn family(&self) -> &'static str {
        "convolution"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        self.fused.signatures()
    }

    fn spelling(&self) -> Spelling {
        let convolution = Spelling::of("CONVOLUTION").integer(c"groups", self.groups);
        self.fused.spell(self.window.spell(convolution))
    }

    fn fused(&self) -> Option<Fused> {
        Some(self.fused)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let [_, y] = self.images(x);
        let w = Operand::new(W, &self.w, Contents::Weights { terms: volume(&self.w[1..]) });
        let results = self.fused.tensors(&y[y.len() - x.len()..], &self.w[..1]);
        [Operand::data(X, x), w].into_iter().chain(results).collect()
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> crate::Made<'a> {
        Some(Box::new(self.layer(views, context)))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let channels = Extent::of(&self.images(x)[1], 1);
        let elements = self.elements(x, output, inputs);
        elements.map_or_else(|| bias_gradient(channels, inputs), |it| it.all())
    }

    fn elements<'a>(&self, x: &[usize], output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        let [x, y] = self.images(x);
        self.fused.elements(self.axes(&x, &y), Extent::of(&y, 1), output, inputs)
    }

    fn slides(&self) -> Vec<Slide> {
        self.window.slides(&self.w[2..], |_| 1)
    }
}
