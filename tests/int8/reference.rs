//! Random shapes and bytes, and the exact sums of their products. All values are in row-major order.

use std::iter::zip;

use onednn::DataType::{self, I8, U8};
use onednn_catalog::Random;

/// The lowest and the highest value of an integer type.
pub fn range(data_type: DataType) -> [f64; 2] {
    match data_type {
        U8 => [0.0, 255.0],
        I8 => [-128.0, 127.0],
        _ => [i32::MIN.into(), i32::MAX.into()],
    }
}

pub fn random_byte(random: &mut Random, data_type: DataType) -> i32 {
    range(data_type)[0] as i32 + random.below(256) as i32
}

/// Half of the lists hold only the ends of the range, where instructions that saturate go wrong.
pub fn random_bytes(random: &mut Random, data_type: DataType, len: usize) -> Vec<i32> {
    let [low, high] = range(data_type).map(|end| end as i32);
    match random.below(8) {
        0 => vec![random.pick(&[low, high]); len],
        1..4 => (0..len).map(|_| random.pick(&[low, high])).collect(),
        _ => (0..len).map(|_| random_byte(random, data_type)).collect(),
    }
}

/// A size up to `most`, which is often small, or near a multiple of a vector.
pub fn random_size(random: &mut Random, most: usize) -> usize {
    let size = match random.below(4) {
        0 => 1 + random.below(8),
        1 => 16 * (1 + random.below(most.div_ceil(16))),
        2 => 4 * (1 + random.below(most.div_ceil(4))),
        _ => 1 + random.below(most),
    };
    size.min(most)
}

/// The position along each axis of the element with this row-major index.
pub fn position(mut index: usize, dims: &[usize]) -> Vec<usize> {
    let mut position = vec![0; dims.len()];
    for (at, dim) in zip(&mut position, dims).rev() {
        (*at, index) = (index % dim, index / dim);
    }
    position
}

pub fn len(dims: &[usize]) -> usize {
    dims.iter().product()
}

#[derive(Clone, Debug)]
pub struct Matrices {
    pub a: Vec<usize>,
    pub b: Vec<usize>,
    pub c: Vec<usize>,
}

impl Matrices {
    pub fn random(random: &mut Random) -> Self {
        let most = random.pick(&[[40, 70, 70], [200, 200, 100], [8, 3000, 200], [70, 500, 300]]);
        let [m, k, n] = most.map(|most| random_size(random, most));
        let batch = Vec::from_iter((0..random.pick(&[0, 0, 0, 1, 2])).map(|_| 1 + random.below(3)));
        let mut broadcast =
            || Vec::from_iter(batch.iter().map(|&dim| if random.one_in(4) { 1 } else { dim }));
        let (a, b) = (broadcast(), broadcast());
        let c = Vec::from_iter(zip(&a, &b).map(|(&a, &b)| a.max(b)));
        let with = |batch: Vec<usize>, matrix: [usize; 2]| [&batch[..], &matrix].concat();
        Self { a: with(a, [m, k]), b: with(b, [k, n]), c: with(c, [m, n]) }
    }

    /// The zero points have been subtracted from the factors.
    pub fn sums(&self, a: &[i32], b: &[i32]) -> Vec<i64> {
        let (batch, &[m, n]) = self.c.split_last_chunk().unwrap();
        let k = self.a[batch.len() + 1];
        let mut sums = vec![0; len(&self.c)];
        for (row, sums) in sums.chunks_mut(n.max(1)).enumerate() {
            let at = position(row / m, batch);
            let matrix = |dims: &[usize]| zip(&at, dims).fold(0, |i, (at, dim)| i * dim + at % dim);
            for term in 0..k {
                let factor = a[(matrix(&self.a) * m + row % m) * k + term];
                let others = &b[(matrix(&self.b) * k + term) * n..];
                zip(&mut *sums, others).for_each(|(sum, other)| *sum += i64::from(factor * other));
            }
        }
        sums
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    /// Half of them are as networks have them.
    pub fn random(random: &mut Random, longest: usize, is_usual: bool) -> Self {
        let kernel = if is_usual { random.pick(&[1, 1, 3, 3, 5, 7]) } else { 1 + random.below(7) };
        let stride = random.pick(if is_usual { &[1, 1, 2] } else { &[1, 1, 2, 3, 4] });
        let dilation = if is_usual { 1 } else { random.pick(&[1, 1, 2, 3]) };
        let span = (kernel - 1) * dilation + 1;
        let [before, after] = [(); 2].map(|()| match is_usual {
            true => span / 2,
            false if random.one_in(8) => random.below(span + 2),
            false => random.below(span / 2 + 1),
        });
        let input = span.saturating_sub(before + after).max(1) + random.below(longest);
        Self { input, kernel, stride, dilation, before, after }
    }

    pub fn output(&self) -> usize {
        let span = (self.kernel - 1) * self.dilation + 1;
        (self.input + self.before + self.after - span) / self.stride + 1
    }
}

#[derive(Clone, Debug)]
pub struct Windows {
    pub batch: usize,
    pub groups: usize,
    /// The channels of one group of x, and of y.
    pub inputs: usize,
    pub outputs: usize,
    pub axes: Vec<Axis>,
}

impl Windows {
    pub fn random(random: &mut Random) -> Self {
        loop {
            let (rank, is_usual) = (random.pick(&[1, 2, 2, 2, 2, 3]), random.one_in(2));
            let longest = random.pick(&[[20, 300], [9, 60], [4, 12]][rank - 1]);
            let mut axes =
                Vec::from_iter((0..rank).map(|_| Axis::random(random, longest, is_usual)));
            if is_usual && random.one_in(2) {
                let model = axes[0];
                axes.iter_mut().for_each(|axis| *axis = Axis { input: axis.input, ..model });
            }
            let [groups, inputs, outputs] = match random.below(8) {
                0 => [random_size(random, 100), 1, random.pick(&[1, 1, 1, 2])],
                1 => [2 + random.below(3), random_size(random, 40), random_size(random, 40)],
                2 => [1, random_size(random, 1100), random_size(random, 300)],
                _ => [1, random_size(random, 130), random_size(random, 130)],
            };
            let windows = Self { batch: random.pick(&[1, 1, 2, 3]), groups, inputs, outputs, axes };
            if len(&windows.y()) * len(&windows.w()[1..]) < 1 << 23 {
                return windows;
            }
        }
    }

    pub fn list(&self, get: fn(&Axis) -> usize) -> Vec<usize> {
        self.axes.iter().map(get).collect()
    }

    pub fn x(&self) -> Vec<usize> {
        [vec![self.batch, self.groups * self.inputs], self.list(|axis| axis.input)].concat()
    }

    pub fn w(&self) -> Vec<usize> {
        [vec![self.groups * self.outputs, self.inputs], self.list(|axis| axis.kernel)].concat()
    }

    pub fn y(&self) -> Vec<usize> {
        [vec![self.batch, self.groups * self.outputs], self.list(Axis::output)].concat()
    }

    /// For each window, its taps that lie within x, each with its index in a plane of x.
    pub fn taps(&self) -> Vec<Vec<[usize; 2]>> {
        let (kernel, output) = (self.list(|axis| axis.kernel), self.list(Axis::output));
        let taps = Vec::from_iter((0..len(&kernel)).map(|tap| position(tap, &kernel)));
        let of_window = |window| {
            let window = position(window, &output);
            let within = |(tap, at): (usize, &Vec<usize>)| {
                let index =
                    zip(&self.axes, zip(&window, at)).try_fold(0, |index, (axis, (o, t))| {
                        let at = (o * axis.stride + t * axis.dilation).checked_sub(axis.before)?;
                        (at < axis.input).then_some(index * axis.input + at)
                    });
                Some([tap, index?])
            };
            taps.iter().enumerate().filter_map(within).collect()
        };
        (0..len(&output)).map(of_window).collect()
    }

    /// The zero points have been subtracted from the factors.
    pub fn sums(&self, x: &[i32], w: &[i32]) -> Vec<i64> {
        let (windows, plane, taps) = (self.taps(), len(&self.x()[2..]), len(&self.w()[2..]));
        let (channels, mut sums) = (self.groups * self.outputs, vec![0; len(&self.y())]);
        for (index, sums) in sums.chunks_mut(windows.len()).enumerate() {
            let (group, output) = (index / self.outputs, index % channels);
            for input in 0..self.inputs {
                let x = &x[(group * self.inputs + input) * plane..];
                let w = &w[(output * self.inputs + input) * taps..];
                for (sum, window) in zip(&mut *sums, &windows) {
                    *sum += i64::from(window.iter().map(|&[tap, at]| x[at] * w[tap]).sum::<i32>());
                }
            }
        }
        sums
    }
}
