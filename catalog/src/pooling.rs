//! Max and average pooling, over as many last axes of x as the kernel has.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward, ForwardTraining};

use crate::array::{for_each_index, offsets, stride, volume};
use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Op, Operand, Problem, Settings, Signature, Sizes, Slide,
    Spelling, Window,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Max,
    AverageWithPadding,
    AverageWithoutPadding,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolingOp {
    pub pool: Pool,
    pub kernel: Vec<usize>,
    pub window: Window,
    pub ceil_mode: bool,
    /// Whether the operator is the global one, which needs the kernel to cover x.
    pub is_global: bool,
    /// The spatial dims of y, if the pooling is adaptive. Its kernel is then empty.
    pub size: Option<Vec<usize>>,
}

/// `max_pool` and `average_pool` take the flags `ceil_mode` and `exclude_padding`, the settings of a
/// [`Window`], and `kernel`, without which they are global, as `global_average_pool` is.
/// `adaptive_max_pool` and `adaptive_average_pool` take the list `size`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let pool = match name {
        "adaptive_max_pool" | "max_pool" => Pool::Max,
        "average_pool" if settings.has("exclude_padding") => Pool::AverageWithoutPadding,
        "adaptive_average_pool" | "global_average_pool" | "average_pool" => {
            Pool::AverageWithPadding
        }
        _ => return None,
    };
    let x = settings.dims_of(X)?;
    if name.starts_with("adaptive") {
        return Some(Problem::adaptive_pooling(pool, x, &settings.counts("size")?));
    }
    let pooling = PoolingOp {
        pool,
        kernel: settings.counts("kernel").unwrap_or_else(|| x[2..].to_vec()),
        window: Window::read(settings),
        ceil_mode: settings.has("ceil_mode"),
        is_global: !settings.has("kernel"),
        size: None,
    };
    Some(Problem::new(Op::Pooling(pooling), x))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    use Pool::*;
    let pool = sizes.random.pick(&[Max, Max, AverageWithPadding, AverageWithoutPadding]);
    let (spatial, mut slides) = sizes.slides(sizes.is_for_call() && pool != AverageWithoutPadding);
    if sizes.random.one_in(8) {
        slides = spatial.iter().map(|&input| Slide::new(input, 1, 0)).collect();
    }
    let dims = [&[sizes.batch(), sizes.channels()], &spatial[..]].concat();
    let ceil_mode = sizes.is_for_call() && sizes.random.one_in(3);
    Problem {
        op: Op::Pooling(PoolingOp { ceil_mode, ..PoolingOp::new(pool, &dims, &slides) }),
        dims,
    }
}

pub(crate) fn random_adaptive(sizes: &mut Sizes) -> Problem {
    let (pool, mut spatial) =
        (sizes.random.pick(&[Pool::Max, Pool::AverageWithPadding]), sizes.spatial());
    let mut size = sizes.resized(&spatial);
    // A pooling mostly makes its image smaller.
    if sizes.random.one_in(2) {
        (spatial, size) = (size, spatial);
    }
    let x = [&[sizes.batch(), sizes.channels()], &spatial[..]].concat();
    Problem::adaptive_pooling(pool, &x[usize::from(sizes.random.one_in(8))..], &size)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let forms = |pool| {
        [
            Problem::pooling(pool, &x, &[Slide::new(3, 2, 1); 2]),
            Problem::adaptive_pooling(pool, &x, &[2, 3]),
            Problem::adaptive_pooling(pool, &x, &[1, x[3]]),
            Problem::adaptive_pooling(pool, &x, &[x[2] + 1, 1]),
        ]
    };
    [Pool::Max, Pool::AverageWithPadding].into_iter().flat_map(forms).collect()
}

impl Problem {
    pub fn pooling(pool: Pool, x: &[usize], slides: &[Slide]) -> Self {
        Self::new(Op::Pooling(PoolingOp::new(pool, x, slides)), x)
    }

    pub fn adaptive_pooling(pool: Pool, x: &[usize], size: &[usize]) -> Self {
        let (kernel, window, size) = (Vec::new(), Window::default(), Some(size.to_vec()));
        Self::new(
            Op::Pooling(PoolingOp {
                pool,
                kernel,
                window,
                ceil_mode: false,
                is_global: false,
                size,
            }),
            x,
        )
    }
}

/// A window along one axis.
struct Span {
    /// The positions of x that it holds.
    inside: Vec<usize>,
    /// How many of its taps fall on x or on the padding.
    padded_taps: usize,
}

impl PoolingOp {
    /// It is global if its one window is all of x.
    pub fn new(pool: Pool, x: &[usize], slides: &[Slide]) -> Self {
        let kernel = Vec::from_iter(slides.iter().map(|slide| slide.kernel));
        let is_global = kernel == x[2..] && slides.iter().all(|slide| slide.padded(0) == 0);
        Self { pool, kernel, window: Window::of(slides), ceil_mode: false, is_global, size: None }
    }

    #[cfg(feature = "layers")]
    pub(crate) fn layer<'a>(&self, context: &'a onednn::Context) -> onednn::Pooling<'a> {
        use crate::With;
        use onednn::Pooling;

        let pooling = match (self.pool, &self.size) {
            (Pool::Max, Some(size)) => Pooling::adaptive_max(size),
            (_, Some(size)) => Pooling::adaptive_average(size),
            (Pool::Max, _) if self.is_global => Pooling::global_max(),
            _ if self.is_global => Pooling::global_average(),
            (Pool::Max, _) => Pooling::max(&self.kernel),
            (Pool::AverageWithPadding, _) => Pooling::average(&self.kernel),
            (Pool::AverageWithoutPadding, _) => Pooling::average(&self.kernel).exclude_padding(),
        };
        let window = if self.is_global { &Window::default() } else { &self.window };
        let pooling = if self.ceil_mode { pooling.ceil_mode() } else { pooling }
            .with(window.stride.as_deref(), Pooling::stride)
            .with(window.padding.as_deref(), Pooling::padding)
            .with(window.end_padding.as_deref(), Pooling::end_padding)
            .with(window.dilation.as_deref(), Pooling::dilation);
        pooling.context(context)
    }

    pub(crate) fn spatial_axes(&self) -> usize {
        self.size.as_ref().unwrap_or(&self.kernel).len()
    }

    /// The dims of y.
    pub(crate) fn pooled(&self, x: &[usize]) -> Vec<usize> {
        let (planes, spatial) = x.split_at(x.len() - self.spatial_axes());
        if let Some(size) = &self.size {
            return [planes, size].concat();
        }
        let windows = zip(self.slides(), spatial).map(|(slide, &input)| {
            let whole = slide.output(input);
            let is_ragged =
                slide.reach(whole, 0) + slide.span() < slide.padded(input) + slide.stride;
            let starts_in_time = slide.reach(whole, 0) < slide.before + input;
            whole + usize::from(self.ceil_mode && is_ragged && starts_in_time)
        });
        planes.iter().copied().chain(windows).collect()
    }

    /// The windows along a spatial axis that has so many positions in x and in y.
    fn windows(&self, axis: usize, input: usize, output: usize) -> Vec<Span> {
        let slide = self.slides().get(axis).copied();
        let window = |at: usize| match slide {
            Some(slide) => Span {
                inside: (0..slide.kernel)
                    .filter_map(|tap| slide.position(at, tap, input))
                    .collect(),
                padded_taps: (0..slide.kernel)
                    .filter(|&tap| slide.reach(at, tap) < slide.padded(input))
                    .count(),
            },
            None => {
                let inside = at * input / output..((at + 1) * input).div_ceil(output);
                Span { padded_taps: inside.len(), inside: inside.collect() }
            }
        };
        (0..output).map(window).collect()
    }

    /// How many taps its indices tell apart. Windows of different lengths take the widest indices.
    fn taps(&self, x: &[usize]) -> usize {
        let Some(size) = &self.size else { return volume(&self.kernel) };
        let len =
            |(input, &output): (&usize, _)| input.is_multiple_of(output).then(|| input / output);
        zip(&x[x.len() - size.len()..], size).map(len).product::<Option<_>>().unwrap_or(usize::MAX)
    }

    /// Visits the position of each element of y, with the positions in x that make it, and the
    /// number that their sum is divided by.
    pub(crate) fn for_each_window(
        &self,
        dims: &[usize],
        inputs: &Arrays,
        mut visit: impl FnMut(usize, &[usize], usize),
    ) {
        let first = dims.len() - self.spatial_axes();
        let (spatial, windows) = (&dims[first..], &self.pooled(dims)[first..]);
        let spans = Vec::from_iter(
            (0..spatial.len()).map(|axis| self.windows(axis, spatial[axis], windows[axis])),
        );
        let x = inputs.get(&X).map_or(&[][..], |x| &x.values);
        // As in PyTorch, the first of equal maxima counts, but the last NaN.
        let greater = |a: usize, b: usize| if x[b] > x[a] || x[b].is_nan() { b } else { a };
        let (mut window, mut members) = (0, Vec::new());
        for_each_index(windows, |index| {
            let (mut axes, mut padded_taps) = (Vec::new(), 1);
            for (axis, &at) in index.iter().enumerate() {
                let span = &spans[axis][at];
                axes.push(
                    span.inside.iter().map(|position| position * stride(spatial, axis)).collect(),
                );
                padded_taps *= span.padded_taps;
            }
            let positions = offsets(&axes);
            for plane in 0..volume(&dims[..first]) {
                let start = plane * volume(spatial);
                let all = positions.iter().map(|position| start + position);
                members.clear();
                match self.pool {
                    Pool::Max => members.extend(all.reduce(greater)),
                    _ => members.extend(all),
                }
                let counts_padding = self.pool == Pool::AverageWithPadding;
                let count = if counts_padding { padded_taps } else { members.len() };
                visit(plane * volume(windows) + window, &members, count);
            }
            window += 1;
        });
    }
}

const FORWARD: Signature = Signature::new(Forward, &[X], &[Y]);
const OF_AVERAGE: &[Signature] = &[FORWARD, Signature::new(Backward, &[DY], &[DX])];
/// In the gradient, x stands for the indices that [`Problem::call`] finds from it.
const OF_MAX: &[Signature] = &[
    FORWARD,
    Signature::new(ForwardTraining, &[X], &[Y, INDICES]),
    Signature::new(Backward, &[X, DY], &[DX]),
];

impl Description for PoolingOp {
    fn family(&self) -> &'static str {
        if self.size.is_some() { "adaptive pooling" } else { "pooling" }
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        if self.pool == Pool::Max { OF_MAX } else { OF_AVERAGE }
    }

    fn spelling(&self) -> Spelling {
        if let Some(size) = &self.size {
            let is_max = self.pool == Pool::Max;
            let kind = if is_max { "ADAPTIVE_MAX_POOLING" } else { "ADAPTIVE_AVERAGE_POOLING" };
            return Spelling::of(kind).integers(c"size", size);
        }
        let sliding = |kind| {
            let pooling = Spelling::of(kind).integers(c"kernel", &self.kernel);
            self.window.spell(pooling).integer(c"ceil_mode", self.ceil_mode)
        };
        match self.pool {
            Pool::Max if self.is_global => Spelling::of("GLOBAL_MAX_POOLING"),
            _ if self.is_global => Spelling::of("GLOBAL_AVERAGE_POOLING"),
            Pool::Max => sliding("MAX_POOLING"),
            pool => sliding("AVERAGE_POOLING")
                .integer(c"exclude_padding", pool == Pool::AverageWithoutPadding),
        }
    }

    fn flawed(&self, _: &[usize]) -> Vec<Op> {
        let strided =
            |stride| Self { window: Window { stride, ..self.window.clone() }, ..self.clone() };
        let flawed = match self.size {
            None => vec![strided(Some(vec![0]))],
            Some(_) => {
                let sized = |size| Self { size: Some(size), ..self.clone() };
                vec![
                    strided(Some(vec![2])),
                    sized(vec![]),
                    sized(vec![1; 4]),
                    sized(vec![usize::MAX; 2]),
                ]
            }
        };
        flawed.into_iter().map(Op::Pooling).collect()
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let (y, taps) = (self.pooled(x), self.taps(x));
        let indices = Operand::new(INDICES, &y, Contents::Indices { taps }).saved();
        let data = [Operand::data(X, x), Operand::data(Y, &y)];
        data.into_iter().chain((self.pool == Pool::Max).then_some(indices)).collect()
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        Some(Box::new(self.layer(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        assert_ne!(output, INDICES, "only the gradient tells whether indices are right");
        if output == DX {
            let (dy, mut dx) = (&inputs[&DY].values, vec![0.0; volume(dims)]);
            self.for_each_window(dims, inputs, |at, members, count| {
                members.iter().for_each(|&member| dx[member] += dy[at] / count as f64);
            });
            return dx;
        }
        let (x, mut y) = (&inputs[&X].values, vec![0.0; volume(&self.pooled(dims))]);
        self.for_each_window(dims, inputs, |at, members, count| {
            y[at] = match (self.pool, members) {
                (Pool::Max, []) => f64::NEG_INFINITY,
                _ => members.iter().map(|&member| x[member]).sum::<f64>() / count as f64,
            };
        });
        y
    }

    /// oneDNN has an adaptive pooling only where the size divides that of x.
    fn is_in_onednn(&self, _: Pass) -> bool {
        self.size.is_none()
    }

    fn slides(&self) -> Vec<Slide> {
        self.window.slides(&self.kernel, |kernel| kernel.max(1))
    }
}
