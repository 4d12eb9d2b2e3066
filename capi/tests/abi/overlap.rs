//! The overlap check, against brute force.

use std::iter::zip;

use fastrand::Rng;
use onednn::{DataType, Layout};
use onednn_rs::*;

use crate::support::*;

const ROUNDS: u64 = 5_000;
const BUFFER_SIZE: usize = 1 << 15;

/// A tensor at some byte of a shared buffer.
#[derive(Debug)]
struct Piece {
    start: usize,
    element_size: usize,
    layout: Layout,
}

impl Piece {
    fn bytes(&self) -> Vec<usize> {
        let (dims, strides) = (self.layout.dims(), self.layout.strides());
        let mut loops: Vec<_> = zip(dims.to_vec(), strides.to_vec()).collect();
        if let Some(block) = self.layout.blocks().first() {
            loops[block.axis()].0 = dims[block.axis()].div_ceil(block.size());
            loops.push((block.size(), 1));
        }
        let first = (self.start..self.start + self.element_size).collect();
        loops.into_iter().fold(first, |bytes: Vec<_>, (count, stride)| {
            let repeat = |byte| (0..count).map(move |i| byte + i * stride * self.element_size);
            bytes.into_iter().flat_map(repeat).collect()
        })
    }

    fn tensor(&self, buffer: &Buffer) -> onednn_rs_tensor {
        let mut tensor = buffer.tensor();
        tensor.dl.byte_offset = self.start as u64;
        tensor.dl.dtype.bits = 8 * self.element_size as u8;
        tensor.dl.ndim = self.layout.dims().len() as i32;
        tensor.dl.shape = self.layout.dims().as_ptr().cast();
        tensor.dl.strides = self.layout.strides().as_ptr().cast();
        if let Some(block) = self.layout.blocks().first() {
            (tensor.block_axis, tensor.block_size) = (block.axis() as i32, block.size() as i32);
        }
        tensor
    }
}

/// A padded array with its axes in any order, and perhaps a blocked one.
fn random_array(rng: &mut Rng) -> Piece {
    let rank = rng.usize(1..=4);
    let block_size = if rng.u8(..4) == 0 { 4 } else { 1 };
    let mut order: Vec<_> = (0..rank).collect();
    rng.shuffle(&mut order);
    let (mut dims, mut strides) = (vec![0; rank], vec![0; rank]);
    let mut reach = block_size;
    for axis in order {
        (dims[axis], strides[axis]) = (rng.usize(1..=5), reach + rng.usize(..3));
        reach += (dims[axis] - 1) * strides[axis];
    }
    dims[0] *= block_size;
    let element_size = 2 << rng.u8(..3);
    let layout = Layout::blocked(&dims, &strides, 0, block_size).unwrap();
    Piece { start: element_size * rng.usize(..20), element_size, layout }
}

fn random_box(array: &Piece, rng: &mut Rng) -> Piece {
    let block_size = array.layout.blocks().first().map_or(1, |block| block.size());
    let mut corner: Vec<_> = array.layout.dims().iter().map(|&dim| rng.usize(..dim)).collect();
    corner[0] -= corner[0] % block_size;
    let dims: Vec<_> =
        zip(array.layout.dims(), &corner).map(|(dim, at)| rng.usize(1..=dim - at)).collect();
    Piece {
        start: array.start + array.layout.offset(&corner).unwrap() * array.element_size,
        layout: Layout::blocked(&dims, array.layout.strides(), 0, block_size).unwrap(),
        ..*array
    }
}

/// Any strides, so it may broadcast or overlap itself.
fn random_input(rng: &mut Rng) -> Piece {
    let (dims, strides): (Vec<_>, Vec<_>) =
        (0..rng.usize(..4)).map(|_| (rng.usize(..5), rng.usize(..12))).unzip();
    Piece {
        start: 4 * rng.usize(..40),
        element_size: 4,
        layout: Layout::strided(&dims, &strides).unwrap(),
    }
}

/// Whether the first piece, as an input, and the others, as outputs, pass the overlap check.
/// The axis is the next thing to be checked, so a bad one spares the need for dims that fit.
fn are_accepted(pieces: &[Piece], buffer: &Buffer) -> bool {
    let op = onednn_rs_op { axis: 99, ..op(ONEDNN_RS_SPLIT) };
    let outputs: Vec<_> = pieces[1..].iter().map(|piece| write(piece.tensor(buffer))).collect();
    let (_, message) =
        run(&op, ONEDNN_RS_FORWARD, &[pieces[0].tensor(buffer)], &outputs).unwrap_err();
    assert!(message.contains("may overlap") || message.contains("axis 99"), "{message}");
    message.contains("axis 99")
}

fn are_disjoint(pieces: &[Piece]) -> bool {
    let mut owners = vec![None; BUFFER_SIZE];
    pieces.iter().enumerate().all(|(index, piece)| {
        piece
            .bytes()
            .into_iter()
            .all(|byte| *owners[byte].get_or_insert(index as u8) == index as u8)
    })
}

/// Calls `check(is_accepted, is_disjoint)` on seeded pieces, and insists that both verdicts are common.
fn for_random(pieces: impl Fn(&mut Rng) -> Vec<Piece>, check: impl Fn(bool, bool) -> bool) {
    let buffer = Buffer::f32(&[BUFFER_SIZE / 4], 0);
    let mut accepted = 0;
    for seed in 0..ROUNDS {
        let pieces = pieces(&mut Rng::with_seed(seed));
        let is_accepted = are_accepted(&pieces, &buffer);
        assert!(check(is_accepted, are_disjoint(&pieces)), "seed {seed}: {pieces:#?}");
        accepted += u64::from(is_accepted);
    }
    assert!((ROUNDS / 10..ROUNDS * 9 / 10).contains(&accepted), "{accepted} were accepted");
}

#[test]
fn boxes_of_one_array_are_accepted_exactly_when_disjoint() {
    let boxes = |rng: &mut Rng| {
        let array = random_array(rng);
        (0..rng.usize(2..=6)).map(|_| random_box(&array, rng)).collect()
    };
    for_random(boxes, |is_accepted, is_disjoint| is_accepted == is_disjoint);
}

#[test]
fn tensors_that_share_a_byte_are_never_accepted() {
    let unrelated = |rng: &mut Rng| {
        let mut array = random_array(rng);
        let mut pieces = vec![random_input(rng)];
        for _ in 0..rng.usize(1..=4) {
            match rng.bool() {
                true => array = random_array(rng),
                // The same strides, but rows that wrap round those of the others.
                false => array.start += array.element_size * rng.usize(..9),
            }
            pieces.push(random_box(&array, rng));
        }
        pieces
    };
    for_random(unrelated, |is_accepted, is_disjoint| is_disjoint || !is_accepted);
}

#[test]
fn neighbours_in_one_buffer_compute_the_right_result() {
    let buffer = Buffer::holding(&[-1.0, 7.0, 2.0, 7.0], &[4], DataType::F32);
    let column = |at| buffer.window(at, &[2, 1], &[2, 1]);
    forward(ONEDNN_RS_RELU, column(0), column(1)).unwrap();
    assert_eq!(buffer.values(), [-1.0, 0.0, 2.0, 2.0]);

    let [first, second] = [buffer.window(0, &[2], &[]), buffer.window(2, &[2], &[])];
    forward(ONEDNN_RS_LEAKY_RELU, first, second).unwrap();
    assert_eq!(buffer.values(), [-1.0, 0.0, -0.25, 0.0]);
}

#[test]
fn strides_of_no_common_array_are_refused_even_if_disjoint() {
    let buffer = Buffer::f32(&[16], 0);
    let (even, odd) = (buffer.window(0, &[4], &[2]), buffer.window(1, &[4], &[4]));
    assert_refused(forward(ONEDNN_RS_RELU, even, odd), ONEDNN_RS_INVALID_ARGUMENT, "may overlap");
}

/// Comparing every pair would take 5 billion steps.
#[test]
fn one_overlap_is_found_among_100_000_interleaved_parts() {
    const PARTS: usize = 100_000;
    let (joined, buffer) = (Buffer::f32(&[2, PARTS], 0), Buffer::f32(&[2, PARTS], 1));
    let column = |at| buffer.window(at, &[2, 1], &[PARTS as i64, 1]);
    let mut parts: Vec<_> = (0..PARTS).map(column).map(write).collect();
    let split =
        |parts: &[_]| run(&op(ONEDNN_RS_SPLIT), ONEDNN_RS_FORWARD, &[joined.tensor()], parts);
    split(&parts).unwrap();
    assert!(buffer.bits() == joined.bits());

    parts[PARTS - 1] = parts[70_000];
    assert_refused(split(&parts), ONEDNN_RS_INVALID_ARGUMENT, "part 70000 may overlap part 99999");
}
