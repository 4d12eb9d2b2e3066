//! How the kernel of a convolution or a pooling moves over x.

use crate::{Settings, Sizes, Spelling};

/// The settings as the operator is given them: a number for each spatial axis, or one for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    pub stride: Option<Vec<usize>>,
    pub padding: Option<Vec<usize>>,
    pub end_padding: Option<Vec<usize>>,
    pub dilation: Option<Vec<usize>>,
}

/// A window along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Window {
    pub(crate) fn read(settings: &Settings) -> Self {
        let [stride, padding, end_padding, dilation] =
            ["stride", "padding", "end_padding", "dilation"].map(|name| settings.counts(name));
        Self { stride, padding, end_padding, dilation }
    }

    pub(crate) fn of(slides: &[Slide]) -> Self {
        let each = |size: fn(&Slide) -> usize| Some(slides.iter().map(size).collect());
        Self {
            stride: each(|slide| slide.stride),
            padding: each(|slide| slide.before),
            end_padding: each(|slide| slide.after),
            dilation: each(|slide| slide.dilation),
        }
    }

    pub(crate) fn spell(&self, layer: Spelling) -> Spelling {
        let lists = [
            (c"stride", &self.stride),
            (c"padding", &self.padding),
            (c"end_padding", &self.end_padding),
            (c"dilation", &self.dilation),
        ];
        let given = lists.into_iter().filter_map(|(name, list)| Some((name, list.as_ref()?)));
        given.fold(layer, |layer, (name, list)| layer.integers(name, list))
    }

    /// `usual_stride` gives the stride that goes with the size of a kernel, unless one is set.
    pub(crate) fn slides(&self, kernel: &[usize], usual_stride: fn(usize) -> usize) -> Vec<Slide> {
        let slide = |(axis, &kernel): (usize, &usize)| {
            let given =
                |sizes: &Option<Vec<usize>>| sizes.as_ref().map(|all| all[axis % all.len()]);
            let before = given(&self.padding).unwrap_or(0);
            Slide {
                kernel,
                stride: given(&self.stride).unwrap_or(usual_stride(kernel)),
                dilation: given(&self.dilation).unwrap_or(1),
                before,
                after: given(&self.end_padding).unwrap_or(before),
            }
        };
        kernel.iter().enumerate().map(slide).collect()
    }
}

impl Slide {
    pub const fn new(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel, stride, dilation: 1, before: padding, after: padding }
    }

    /// From the first tap to the last.
    pub fn span(&self) -> usize {
        self.kernel * self.dilation + 1 - self.dilation
    }

    pub fn padded(&self, input: usize) -> usize {
        self.before + input + self.after
    }

    /// How many whole windows fit.
    pub fn output(&self, input: usize) -> usize {
        (self.padded(input) + self.stride - self.span()) / self.stride
    }

    /// Where a tap of a window falls, counted from the start of the padding.
    pub fn reach(&self, window: usize, tap: usize) -> usize {
        window * self.stride + tap * self.dilation
    }

    /// The position of x that a tap of a window reads, unless it is padding.
    pub fn position(&self, window: usize, tap: usize, input: usize) -> Option<usize> {
        self.reach(window, tap).checked_sub(self.before).filter(|&position| position < input)
    }
}

impl Sizes<'_, '_> {
    /// The spatial dims, and windows that fit them. Unless it `may_miss`, each window meets the input.
    pub(crate) fn slides(&mut self, may_miss: bool) -> (Vec<usize>, Vec<Slide>) {
        let (rank, is_pointwise, is_square) =
            (self.random.pick(&[1, 2, 2, 2, 3]), self.random.one_in(6), self.random.one_in(3));
        // Most wide cases are too costly and are drawn again, so that about half remain.
        let wide_axis = self.random.pick(&[rank - 1, rank - 1, rank - 1, 0, 1, rank]);
        let (mut inputs, mut slides) = (Vec::new(), Vec::<Slide>::new());
        while slides.len() < rank {
            let (input, mut slide) = self.axis(is_pointwise, slides.len() == wide_axis);
            if let Some(&first) = slides.first().filter(|_| is_square && !self.random.one_in(20)) {
                slide = first;
            }
            let misses = slide.before.max(slide.after) >= slide.span()
                || (slide.kernel > 1 && slide.dilation > input);
            if slide.span() <= slide.padded(input) && (may_miss || !misses) {
                inputs.push(input);
                slides.push(slide);
            }
        }
        (inputs, slides)
    }

    /// The length of a spatial axis, and a window that may or may not fit it.
    fn axis(&mut self, is_pointwise: bool, is_wide: bool) -> (usize, Slide) {
        let mut input = self.dim(&[1, 1, 2, 3, 4, 5, 7, 8, 9, 14], 70).max(1);
        let kernel = self.dim(&[1, 2, 3, 3, 3, 5, 7], 20).max(1);
        let mut slide = Slide::new(kernel, self.random.pick(&[1, 1, 1, 1, 2, 2, 3, 7]), 0);
        slide.dilation = self.random.pick(&[1, 1, 1, 1, 1, 1, 2, 5]);
        let mut up_to = |limits: &[usize]| {
            let limit = self.random.pick(limits);
            1 + self.random.below(limit)
        };
        if is_wide {
            input = up_to(&[30, 30, 100, 100, 400, 400, 400, 4_000]);
            slide.kernel = up_to(&[3, 13, 13, 13, 32, 128]);
            slide.stride = up_to(&[1, 1, 3, 3, 8, 32]);
            slide.dilation = up_to(&[1, 1, 1, 1, 4, 24, 64, 512]);
        }
        if is_pointwise {
            slide.kernel = 1;
        }
        [slide.before, slide.after] = match self.random.below(if is_wide { 12 } else { 8 }) {
            0..3 => [0; 2],
            3..6 => [slide.span() / 2; 2],
            6 => [(); 2].map(|()| self.random.below(slide.span())),
            7 => [(); 2].map(|()| self.random.below(slide.span() + 9)),
            8 => [slide.span() - 1, 0],
            9 => [self.random.below(41); 2],
            _ => [(); 2].map(|()| self.random.below(41)),
        };
        (input, slide)
    }
}
