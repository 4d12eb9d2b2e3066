//! Random layers that make sense.

use onednn::primitive::PoolingAlgorithm::{AverageWithPadding, AverageWithoutPadding, Max};
use onednn::primitive::Reduction;

use super::problem::{Layer, Over, Problem, Slide};
use crate::random::Random;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Primitive,
    /// A matmul or a convolution, as a primitive. What these cases cover is what the crate trusts.
    Product,
    /// A primitive that is only created, since no machine need hold its tensors.
    VastPrimitive,
    /// The one-call API, which takes more.
    Call,
}

struct Generator<'r, 'a> {
    random: &'r mut Random<'a>,
    scope: Scope,
}

pub(super) fn problem(random: &mut Random, scope: Scope) -> Problem {
    let budget = match scope {
        Scope::VastPrimitive => 1e13,
        // Enough for several threads and blocks.
        _ if random.one_in(20) => 2e7,
        _ => 1e6,
    };
    let family = if scope == Scope::Product { 2 + random.below(7) } else { random.below(16) };
    let mut generator = Generator { random, scope };
    let draw = || match family {
        0..3 => generator.product(),
        3..9 => generator.convolution(),
        9..12 => generator.pooling(),
        12..15 => generator.norm(),
        _ => generator.reduction(),
    };
    let fits = |problem: &Problem| scope != Scope::Call || padded_image(problem) < 1e8;
    std::iter::repeat_with(draw).find(|problem| problem.cost() <= budget && fits(problem)).unwrap()
}

/// No call may be refused, so none is drawn past the limit on this.
fn padded_image(problem: &Problem) -> f64 {
    let (Layer::Convolution { slides, .. } | Layer::Pooling { slides, .. }) = &problem.layer else {
        return 0.0;
    };
    let padded =
        slides.iter().zip(&problem.x[2..]).map(|(slide, input)| slide.before + input + slide.after);
    padded.chain([problem.x[1]]).map(|dim| dim as f64).product()
}

impl Generator<'_, '_> {
    /// Mostly one of `usual`.
    fn dim(&mut self, usual: &[usize], limit: usize) -> usize {
        match self.random.below(200) {
            0 if limit > 0 => 0,
            1..40 if self.scope == Scope::VastPrimitive => {
                self.random.pick(&[1 << 10, 4_099, 46_341, 1 << 16, 1_000_003])
            }
            1..30 => 1 + self.random.below(limit),
            _ => self.random.pick(usual),
        }
    }

    fn batch(&mut self) -> usize {
        self.dim(&[1, 1, 1, 2, 2, 3], 20)
    }

    fn channels(&mut self) -> usize {
        self.dim(&[1, 2, 3, 4, 7, 8, 9, 15, 16, 16, 17, 24, 32, 33, 48, 64, 65], 300)
    }

    fn product(&mut self) -> Problem {
        let (mut a, mut b) = (Vec::new(), Vec::new());
        for _ in 0..self.random.pick(&[0, 0, 1, 1, 2, 2, 3, 5]) {
            let len = self.batch();
            a.push(if self.random.one_in(4) { 1 } else { len });
            b.push(if self.random.one_in(3) { 1 } else { len });
        }
        let [rows, terms, columns] = [(); 3].map(|()| self.channels());
        if self.scope == Scope::Call && self.random.one_in(2) {
            a.extend(self.random.one_in(2).then_some(rows));
            return Problem {
                layer: Layer::Linear,
                x: [&a[..], &[terms]].concat(),
                y: [&a[..], &[columns]].concat(),
            };
        }
        let mut sides = [rows, terms, columns];
        if self.random.one_in(4) {
            let side = self.random.pick(&[0, 1, 1, 2]);
            sides[side] = self.random.pick(&[128, 256, 512, 1024, 2048]) + self.random.below(4);
        }
        let [rows, terms, columns] = sides;
        Problem::matmul(&[&a[..], &[rows, terms]].concat(), &[&b[..], &[terms, columns]].concat())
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

    /// The spatial dims, and windows that fit them. Unless it `may_miss`, each window meets the input.
    fn slides(&mut self, may_miss: bool) -> (Vec<usize>, Vec<Slide>) {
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
            if slide.span() <= slide.before + input + slide.after && (may_miss || !misses) {
                inputs.push(input);
                slides.push(slide);
            }
        }
        (inputs, slides)
    }

    fn convolution(&mut self) -> Problem {
        let (groups, mut inputs, mut outputs) = match self.random.below(8) {
            0 | 1 => (self.channels().max(1), 1, self.random.pick(&[1, 1, 1, 2])),
            2 | 3 => (self.random.pick(&[2, 3, 4, 32]), self.channels(), self.channels()),
            _ => (1, self.channels(), self.channels()),
        };
        let (mut spatial, slides) = self.slides(true);
        // Networks have even sizes, and most generated code for 16 bits is trusted only with those.
        if self.random.one_in(3) {
            let channels = [&mut inputs, &mut outputs].into_iter().filter(|dim| **dim > 1);
            channels.chain(&mut spatial).for_each(|dim| *dim = dim.next_multiple_of(2));
        }
        Problem::convolution(
            &[&[self.batch(), groups * inputs], &spatial[..]].concat(),
            groups * outputs,
            groups,
            &slides,
        )
    }

    fn pooling(&mut self) -> Problem {
        let algorithm = self.random.pick(&[Max, Max, AverageWithPadding, AverageWithoutPadding]);
        let is_call = self.scope == Scope::Call;
        let (spatial, mut slides) = self.slides(is_call && algorithm != AverageWithoutPadding);
        if self.random.one_in(8) {
            slides = spatial.iter().map(|&input| Slide::new(input, 1, 0)).collect();
        }
        let mut problem = Problem::pooling(
            algorithm,
            &[&[self.batch(), self.channels()], &spatial[..]].concat(),
            &slides,
        );
        if is_call && self.random.one_in(3) {
            for ((output, input), slide) in problem.y[2..].iter_mut().zip(spatial).zip(slides) {
                let is_ragged = (*output - 1) * slide.stride + slide.span()
                    < slide.before + input + slide.after;
                *output += usize::from(is_ragged && *output * slide.stride < slide.before + input);
            }
        }
        problem
    }

    fn tensor(&mut self) -> Vec<usize> {
        let rank = self.random.pick(&[
            2,
            2,
            3,
            3,
            4,
            4,
            4,
            5,
            if self.scope == Scope::Call { 7 } else { 5 },
        ]);
        let wide = self.random.pick(&[1, 1, rank - 1]);
        Vec::from_iter((0..rank).map(|axis| {
            if axis == wide { self.channels() } else { self.dim(&[1, 2, 3, 4, 7, 8], 70) }
        }))
    }

    fn norm(&mut self) -> Problem {
        let x = self.tensor();
        let axes = if self.scope == Scope::Call && self.random.one_in(3) {
            1 + self.random.below(x.len())
        } else {
            1
        };
        let over =
            self.random.pick(&[Over::Batch, Over::Batch, Over::Layer(axes), Over::Rms(axes)]);
        let is_frozen = self.random.one_in(3) && (over == Over::Batch || self.scope != Scope::Call);
        Problem {
            layer: Layer::Norm { over, epsilon: self.random.pick(&[0.01, 1.0]), is_frozen },
            y: x.clone(),
            x,
        }
    }

    fn reduction(&mut self) -> Problem {
        use Reduction::*;
        let function = self.random.pick(&[
            Sum,
            Mean,
            Max,
            Min,
            if self.scope == Scope::Call { Sum } else { Product },
        ]);
        let mut x = self.tensor();
        if function != Sum {
            x.iter_mut().for_each(|dim| *dim = (*dim).max(1));
        }
        let axis = self.random.below(x.len());
        x[axis] = x[axis].max(2) * if self.random.one_in(10) { 300 } else { 1 };
        let (mut y, reduces_tail) = (x.clone(), self.random.one_in(2));
        for (other, dim) in y.iter_mut().enumerate() {
            if other == axis || (other > axis && reduces_tail) || self.random.one_in(4) {
                *dim = 1;
            }
        }
        Problem { layer: Layer::Reduce(function), x, y }
    }
}
