//! Makes a random call from Rust and through the C ABI, which must give the same bits. A call with
//! a spoilt description, or with tensors that overlap, must be refused before any write.
#![no_main]

#[path = "../../capi/tests/abi/mirror.rs"]
mod mirror;

use std::ptr;

use mirror::{Call, Tensor};
use onednn::{Backend, Layout};
use onednn_catalog::Random;
use onednn_catalog::array::for_each_index;
use onednn_rs::*;
use onednn_test_support::guarded::{Edge, GuardedScratch};
use onednn_test_support::operators::{Fixture, Request, generator};

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    let check = random.pick(&[matches_rust, refuses_a_spoilt_field, refuses_an_overlap]);
    let (backend, number) = random.pick(&[
        (Backend::Auto, ONEDNN_RS_BACKEND_AUTO),
        (Backend::OneDnn, ONEDNN_RS_BACKEND_ONEDNN),
        (Backend::Native, ONEDNN_RS_BACKEND_NATIVE),
    ]);
    let case = generator::case(random).guarded(Edge::End);
    println!("on {backend}, {case:?}");

    let mut fixtures = case.fixtures();
    let mut call = Call::new(&case, &mut fixtures);
    let struct_size = size_of::<onednn_rs_settings>();
    let settings =
        onednn_rs_settings { struct_size, backend: number, threads: 3, cache_capacity: 1 };
    let mut context = ptr::null_mut();
    // SAFETY: both pointers lead to locals.
    assert_eq!(unsafe { onednn_rs_context_new(&settings, &mut context) }, ONEDNN_RS_OK);
    call.op.context = context;
    check(Trial { backend, call, outputs: fixtures.outputs }, random);
    // SAFETY: the context was made above, and the call is over.
    unsafe { onednn_rs_context_free(context) };
});

struct Trial {
    backend: Backend,
    call: Call,
    outputs: Vec<(Fixture, Request)>,
}

fn matches_rust(Trial { backend, call, outputs }: Trial, _: &mut Random) {
    call.assert_matches_rust(backend, &outputs);
}

fn refuses_a_spoilt_field(Trial { mut call, mut outputs, .. }: Trial, random: &mut Random) {
    outputs.iter_mut().for_each(|(output, _)| output.freeze());
    let index = random.below(call.tensors.len());
    let (tensor, extreme) = (&mut call.tensors[index], random.pick(&[-1, i32::MIN, i32::MAX]));
    let is_read = tensor.request != Some(ONEDNN_RS_SKIP) && !tensor.shape.contains(&0);
    let (dl, axis) = (&mut tensor.c.dl, random.below(tensor.shape.len().max(1)));
    let moves = tensor.shape.get(axis).is_some_and(|&dim| dim > tensor.c.block_size.max(1).into());
    match random.below(19) {
        0 => call.op.kind = random.pick(&[0, 9, 112, extreme]),
        1 => call.op.struct_size = random.pick(&[0, 8, usize::MAX]),
        2 => call.pass = random.pick(&[4, extreme]),
        3 if tensor.request.is_some() => tensor.request = Some(random.pick(&[4, extreme])),
        4 if !tensor.shape.is_empty() => tensor.shape[axis] = random.pick(&[-1, i64::MIN]),
        5 if !tensor.shape.is_empty() => dl.shape = ptr::null(),
        6 if is_read => dl.data = ptr::null_mut(),
        7 if is_read => dl.device.device_type = random.pick(&[0, 2, extreme]),
        8 if is_read => dl.dtype.code = random.pick(&[3, 5, 255]),
        9 if is_read => dl.dtype.bits = random.pick(&[0, 1, 24, 128]),
        10 if is_read => dl.dtype.lanes = random.pick(&[0, 2, u16::MAX]),
        11 if is_read && dl.dtype.bits > 8 => dl.byte_offset = 1,
        12 if is_read => dl.byte_offset = u64::MAX - 7,
        13 if is_read => tensor.c.block_size = random.pick(&[3, 128, extreme]),
        14 if is_read => {
            (tensor.c.block_axis, tensor.c.block_size) = (random.pick(&[12, i32::MIN]), 8)
        }
        15 if is_read && moves => tensor.strides[axis] = random.pick(&[-1, i64::MIN, i64::MAX]),
        16 if is_read => tensor.c.reserved = ptr::dangling(),
        _ => dl.ndim = random.pick(&[13, extreme]),
    }
    let status = call.run();
    assert!(matches!(status, ONEDNN_RS_INVALID_ARGUMENT | ONEDNN_RS_UNSUPPORTED), "{status}");
}

/// Moves one tensor to some place in the buffer of an output.
fn refuses_an_overlap(Trial { mut call, mut outputs, .. }: Trial, random: &mut Random) {
    let (guest, host) = (random.below(call.tensors.len()), random.below(outputs.len()));
    let (buffer, _) = &mut outputs[host];
    let host = call.tensors.len() - call.output_count + host;
    let [moved, written] = [guest, host].map(|index| &call.tensors[index]);
    let (size, origin) = (usize::from(moved.c.dl.dtype.bits / 8), written.c.dl.data);
    let Some(room) = buffer.bytes().len().checked_sub(moved.layout.span() * size) else { return };
    let offset = random.below(room / size + 1) * size;
    let is_skipped = [moved, written].iter().any(|each| each.request == Some(ONEDNN_RS_SKIP));
    // At the same address, it may be in place. A mask must keep holding bools.
    if guest == host || offset == 0 || is_skipped || moved.c.dl.dtype.code == ONEDNN_RS_DL_BOOL {
        return;
    }
    let mut is_written = vec![false; buffer.bytes().len()];
    written.bytes().into_iter().for_each(|byte| is_written[byte] = true);
    let overlaps = moved.bytes().into_iter().any(|byte| is_written[offset + byte]);
    let moved = &mut call.tensors[guest].c.dl;
    (moved.data, moved.byte_offset) = (origin, offset as u64);
    if overlaps {
        outputs.iter_mut().for_each(|(output, _)| output.freeze());
    }
    let status = call.run();
    assert!(status == ONEDNN_RS_INVALID_ARGUMENT || !overlaps, "an overlap gave {status}");
}

impl Tensor {
    /// The offset of each byte of the elements and the padding.
    fn bytes(&self) -> Vec<usize> {
        let (mut layout, size) = (self.layout, usize::from(self.c.dl.dtype.bits / 8));
        if let [block] = *layout.blocks() {
            let (mut dims, axis) = (layout.dims().to_vec(), block.axis());
            dims[axis] = dims[axis].next_multiple_of(block.size());
            layout = Layout::blocked(&dims, layout.strides(), axis as isize, block.size()).unwrap();
        }
        let mut starts = Vec::new();
        for_each_index(layout.dims(), |index| starts.push(size * layout.offset(index).unwrap()));
        starts.into_iter().flat_map(|start| start..start + size).collect()
    }
}
