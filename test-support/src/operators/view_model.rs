//! Random views, with numbers from all over `usize`, against a model that lists every element.

use std::collections::HashSet;
use std::iter::zip;

use onednn::{Format, Layout, MAX_RANK, Reorder, Result, TensorMut, TensorRef};
use onednn_catalog::Array;
use onednn_catalog::Random;

use crate::contexts::CONTEXTS;
use crate::guarded::{Edge, Guarded};
use crate::seeds::Tally;

const MAX_LEN: usize = 20_000;

/// Each element of the buffer holds its own position, so a view's values say what it reaches.
pub fn view_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let (family, layout) = layout(random);
    let has_elements = layout.is_ok_and(|layout| check_view(layout, random, tally));
    tally.record(family, has_elements);
}

/// Returns whether there was a view with elements.
fn check_view(layout: Layout, random: &mut Random, tally: &mut Tally) -> bool {
    let block = layout.blocks().first().map(|block| (block.axis(), block.size()));
    println!("{layout:?}");
    let span = span(&layout, block);
    assert_eq!(layout.span() as u128, span);
    let len =
        (span.min(MAX_LEN as u128) as usize + 1).saturating_sub(random.pick(&[1, 1, 1, 0, 2]));
    let mut buffer = Guarded::new(4 * len, random.pick(&[Edge::End, Edge::Start]));
    zip(buffer.as_mut_slice::<i32>(), 0..).for_each(|(element, position)| *element = position);

    let fits = span <= len as u128 && layout.len() <= isize::MAX as usize / 4;
    let view = TensorRef::with_layout(buffer.as_slice::<i32>(), layout);
    assert_eq!(view.is_ok(), fits, "{view:?} over {len} elements");
    if !fits || layout.len() > MAX_LEN {
        // Elements that outnumber the buffer's overlap.
        assert!(TensorMut::with_layout(buffer.as_mut_slice::<i32>(), layout).is_err());
        return false;
    }
    let mut model = positions(layout.dims(), &layout, block);
    let padded = positions(&padded_dims(&layout, block), &layout, block).values;
    let (mut view, mut steps) = (view.unwrap(), Vec::new());
    assert_eq!(read(&view), model);
    for _ in 0..random.below(4) {
        let step = Step::random(random, view.dims());
        println!("{step:?}");
        let next = step.on_shared(view);
        tally.record(step.family(), next.is_ok());
        if let Ok(next) = next {
            (view, model) = (next, step.on_model(&model));
            assert_eq!(read(&view), model);
            steps.push(step);
        }
    }

    let writable = TensorMut::with_layout(buffer.as_mut_slice::<i32>(), layout);
    tally.record("writable", writable.is_ok());
    if let Ok(whole) = writable {
        let owned: HashSet<_> = padded.iter().map(|&position| position as usize).collect();
        assert_eq!(owned.len(), padded.len(), "a writable view overlaps itself");
        let view = steps.iter().try_fold(whole, |view, step| step.on_exclusive(view)).unwrap();
        let dims = view.dims().to_vec();
        add_one_part_by_part(view, random);
        let written: HashSet<_> = model.values.iter().map(|&position| position as usize).collect();
        let whole = positions(layout.dims(), &layout, block).values;
        let elements: HashSet<_> = whole.iter().map(|&position| position as usize).collect();
        for (position, &found) in buffer.as_slice::<i32>().iter().enumerate() {
            let is_zeroed_padding =
                found == 0 && owned.contains(&position) && !elements.contains(&position);
            let expected = position + usize::from(written.contains(&position));
            assert!(found as usize == expected || is_zeroed_padding, "at {position} of {dims:?}");
        }
    }
    !model.values.is_empty()
}

/// Parts that overlapped would add twice.
fn add_one_part_by_part(mut view: TensorMut<'_>, random: &mut Random) {
    let add_one = |part: &mut TensorMut<'_>, random: &mut Random| {
        let strides = vec![0; part.dims().len()];
        let one = TensorRef::strided(&[1], part.dims(), &strides).unwrap();
        let context = &CONTEXTS[1 + random.below(2)];
        Reorder::new().context(context).forward(one, part.accumulate()).unwrap();
    };
    let axis = axis(random, view.dims().len());
    let dim = view.dims().get(axis as usize).copied().unwrap_or(1);
    let first = number(random);
    match view.view_mut().split(axis, &[first, 0, dim.wrapping_sub(first)]) {
        Ok(mut parts) => parts.iter_mut().for_each(|part| add_one(part, random)),
        Err(_) => add_one(&mut view, random),
    }
}

/// Mostly small, and now and then one that overflows a product or a sum.
fn number(random: &mut Random) -> usize {
    match random.below(40) {
        0 => (1_usize << random.pick(&[31, 32, 61, 62, 63])).wrapping_sub(random.below(2)),
        1 => usize::MAX - random.below(2),
        2 | 3 => 0,
        4..10 => 8 * random.below(4),
        _ => 1 + random.below(4),
    }
}

fn axis(random: &mut Random, rank: usize) -> isize {
    match random.one_in(10) {
        true => number(random) as isize,
        false => random.below(rank.max(1)) as isize,
    }
}

type Blocking = Option<(usize, usize)>;

/// With the name of its family.
fn layout(random: &mut Random) -> (&'static str, Result<Layout>) {
    let rank = if random.one_in(10) { random.below(MAX_RANK + 3) } else { random.below(5) };
    let dims = Vec::from_iter((0..rank).map(|_| number(random)));
    let (axis, size) = (axis(random, rank), random.pick(&[1, 1, 1, 2, 8, 64, 0, 3, 128]));

    // Near a layout without overlap, where the checks have their edges.
    let (mut order, mut strides) = (Vec::from_iter(0..rank), vec![0; rank]);
    random.shuffle(&mut order);
    order.into_iter().fold(size, |extent: usize, along| {
        strides[along] = match random.below(12) {
            0 => number(random),
            1 => extent.wrapping_sub(1),
            2 => extent.wrapping_add(1),
            _ => extent,
        };
        let block = if along as isize == axis { size.max(1) } else { 1 };
        strides[along].wrapping_mul(dims[along].div_ceil(block))
    });
    strides.truncate(if random.one_in(30) { 1 } else { rank });

    let formats = [Format::Plain, Format::ChannelsLast, Format::Blocked8, Format::Blocked16];
    let (family, layout) = match random.below(4) {
        0 => ("format", Layout::new(&dims, random.pick(&formats))),
        1 => ("blocked", Layout::blocked(&dims, &strides, axis, size)),
        _ => ("strided", Layout::strided(&dims, &strides)),
    };
    (family, layout.inspect(|layout| assert_eq!(layout.dims(), dims)))
}

fn block_size(block: Blocking, axis: usize) -> usize {
    block.filter(|block| block.0 == axis).map_or(1, |block| block.1)
}

fn padded_dims(layout: &Layout, block: Blocking) -> Vec<usize> {
    let padded = |(axis, dim): (usize, &usize)| dim.next_multiple_of(block_size(block, axis));
    layout.dims().iter().enumerate().map(padded).collect()
}

fn position(index: &[usize], layout: &Layout, block: Blocking) -> u128 {
    let along = |(axis, (&i, &stride)): (usize, (&usize, &usize))| {
        let size = block_size(block, axis);
        (i / size) as u128 * stride as u128 + (i % size) as u128
    };
    zip(index, layout.strides()).enumerate().map(along).sum()
}

fn span(layout: &Layout, block: Blocking) -> u128 {
    let last: Option<Vec<_>> =
        padded_dims(layout, block).iter().map(|dim| dim.checked_sub(1)).collect();
    last.map_or(0, |last| position(&last, layout, block) + 1)
}

fn positions(dims: &[usize], layout: &Layout, block: Blocking) -> Array {
    Array::from_fn(dims, |index| position(index, layout, block) as f64)
}

/// Reads in every way that there is, all of which must agree.
fn read(view: &TensorRef<'_>) -> Array {
    let values = view.to_vec::<i32>().unwrap();
    assert!(view.as_slice::<i32>().ok().is_none_or(|slice| slice == values));
    let plain = Layout::new(view.dims(), Format::Plain).unwrap();
    for context in CONTEXTS.iter().filter(|_| !values.is_empty()) {
        let copy = Reorder::new().context(context).apply(view, plain, view.data_type()).unwrap();
        assert_eq!(copy.as_slice::<i32>().unwrap(), values, "on {}", context.backend());
    }
    Array { dims: view.dims().to_vec(), values: values.into_iter().map(f64::from).collect() }
}

#[derive(Debug)]
enum Step {
    Narrow(isize, usize, usize),
    Permute(Vec<usize>),
    Reshape(Vec<usize>),
}

macro_rules! step_on {
    ($name:ident, $view:ident) => {
        fn $name<'a>(&self, view: $view<'a>) -> Result<$view<'a>> {
            match self {
                Self::Narrow(axis, start, len) => view.narrow(*axis, *start, *len),
                Self::Permute(axes) => view.permute(axes),
                Self::Reshape(dims) => view.reshape(dims),
            }
        }
    };
}

impl Step {
    fn random(random: &mut Random, dims: &[usize]) -> Self {
        let mut numbers = dims.to_vec();
        match random.below(4) {
            0 => return Self::Narrow(axis(random, dims.len()), number(random) / 2, number(random)),
            1 => {
                numbers = Vec::from_iter(0..dims.len());
                random.shuffle(&mut numbers);
                numbers.iter_mut().filter(|_| random.one_in(20)).for_each(|axis| *axis += 1);
                return Self::Permute(numbers);
            }
            2 if dims.len() > 1 => {
                let axis = random.below(dims.len() - 1);
                numbers[axis] = numbers.remove(axis + 1).wrapping_mul(dims[axis]);
            }
            _ => {
                let (axis, factor) = (random.below(dims.len() + 1), number(random));
                numbers.get_mut(axis).into_iter().for_each(|dim| *dim /= factor.max(1));
                numbers.insert(axis, factor);
            }
        }
        Self::Reshape(numbers)
    }

    fn family(&self) -> &'static str {
        match self {
            Self::Narrow(..) => "narrow",
            Self::Permute(_) => "permute",
            Self::Reshape(_) => "reshape",
        }
    }

    step_on!(on_shared, TensorRef);
    step_on!(on_exclusive, TensorMut);

    /// Panics on a step that should have been refused.
    fn on_model(&self, model: &Array) -> Array {
        match *self {
            Self::Narrow(axis, start, len) => {
                let axis =
                    if axis < 0 { model.dims.len() - axis.unsigned_abs() } else { axis as _ };
                assert!(start + len <= model.dims[axis]);
                let mut dims = model.dims.clone();
                dims[axis] = len;
                Array::from_fn(&dims, |index| {
                    let mut index = index.to_vec();
                    index[axis] += start;
                    model.at(&index)
                })
            }
            Self::Permute(ref axes) => Array::from_fn(
                &Vec::from_iter(axes.iter().map(|&axis| model.dims[axis])),
                |index| {
                    let mut original = vec![0; index.len()];
                    zip(axes, index).for_each(|(&axis, &i)| original[axis] = i);
                    model.at(&original)
                },
            ),
            Self::Reshape(ref dims) => Array { dims: dims.clone(), ..model.clone() },
        }
    }
}
