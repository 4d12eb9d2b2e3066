//! Makes a random call from Rust and through the C ABI, which must give the same bits. A call with
//! a spoilt description, or with tensors that overlap, must be refused before any write.
//! Each goes by any route, plans included, and its weights may be packed.
#![no_main]

#[path = "../../capi/tests/abi/mirror/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod mirror;

use std::ptr;

use mirror::settings::Value;
use mirror::{Call, Route, Setting, Tensor, assert_matches_rust, layouts, low_precision};
use onednn::{Backend, Layout};
use onednn_catalog::array::for_each_index;
use onednn_catalog::{Problem, Random, Scope};
use onednn_rs::*;
use onednn_test_support::contexts::BACKENDS;
use onednn_test_support::guarded::{Edge, GuardedScratch};
use onednn_test_support::layers;
use onednn_test_support::operators::{Case, Fixture, Request, generator};

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    let check: fn(Trial, &mut Random) = match random.below(12) {
        0 => {
            layouts::a_view_matches(random);
            return;
        }
        1 | 2 => return random.pick(&low_precision::CHECKS)(random),
        3 | 4 => refuses_a_spoilt_field,
        5 | 6 => refuses_an_overlap,
        7 | 8 => survives_any_setting,
        _ => matches_rust,
    };
    let (backend, route) = (random.pick(&BACKENDS), random.pick(&Route::ALL));
    let case = match random.one_in(2) {
        true => generator::case(random),
        false => layers::call::case(Problem::random_layer(random, Scope::Call), random, backend),
    };
    let case = case.guarded(Edge::End);
    println!("on {backend} by {route:?}, {case:?}");
    let mut fixtures = case.fixtures();
    if let Some(call) = Call::of(&case, &mut fixtures, backend) {
        check(Trial { case, backend, route, call, outputs: fixtures.outputs }, random);
    }
});

struct Trial {
    case: Case,
    backend: Backend,
    route: Route,
    call: Call,
    outputs: Vec<(Fixture, Request)>,
}

fn matches_rust(Trial { case, backend, route, .. }: Trial, _: &mut Random) {
    assert_matches_rust(&case, backend, route, |_| ());
}

/// Gives a setting an odd value, or adds one. The call may still make sense, but if it is refused it has written nothing.
fn survives_any_setting(Trial { mut call, route, outputs, .. }: Trial, random: &mut Random) {
    let mut integer =
        || random.pick(&[0, 1, 2, 3, 13, -1, -13, 1 << 31, 1 << 32, i64::MAX, i64::MIN]);
    let integers = Vec::from_iter((0..14).map(|_| integer()));
    let value = match random.below(3) {
        0 => Value::Integer(integers[0]),
        1 => Value::Integers(integers[..random.pick(&[0, 1, 2, 3, 4, 14])].to_vec()),
        _ => Value::Real(random.pick(&[0.0, -1.0, 0.5, 1e300, f64::NAN, f64::INFINITY])),
    };
    let index = random.below(call.settings.len() + 1);
    match call.settings.get_mut(index) {
        Some(setting) => setting.value = value,
        None => {
            let name = random.pick(&[c"", c"axis", c"bias", c"causal", c"padding", c"x_scale"]);
            call.settings.push(Setting { name, value });
        }
    }
    println!("with {:?}", call.settings);
    let bytes = || Vec::from_iter(outputs.iter().map(|(output, _)| output.bytes().to_vec()));
    let before = bytes();
    // A value of another type has no field to go to.
    let status = call.run(if route == Route::Fields { Route::List } else { route });
    assert!(status == ONEDNN_RS_OK || bytes() == before, "status {status} came after a write");
}

fn refuses_a_spoilt_field(Trial { mut call, route, mut outputs, .. }: Trial, random: &mut Random) {
    outputs.iter_mut().for_each(|(output, _)| output.freeze());
    let index = random.below(call.tensors.len());
    let (tensor, extreme) = (&mut call.tensors[index], random.pick(&[-1, i32::MIN, i32::MAX]));
    let is_read = tensor.request != Some(ONEDNN_RS_SKIP) && !tensor.shape.contains(&0);
    let (dl, axis) = (&mut tensor.c.dl, random.below(tensor.shape.len().max(1)));
    let moves = tensor.shape.get(axis).is_some_and(|&dim| dim > tensor.c.block_size.max(1).into());
    match random.below(19) {
        0 => call.op.kind = random.pick(&[0, 9, 112, 999, extreme]),
        1 => call.op.struct_size = random.pick(&[0, 8, usize::MAX]),
        2 => call.pass = random.pick(&[6, extreme]),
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
        15 if is_read && moves && tensor.weights.is_none() => {
            tensor.strides[axis] = random.pick(&[-1, i64::MIN, i64::MAX])
        }
        16 if is_read => tensor.c.reserved = ptr::dangling(),
        _ => dl.ndim = random.pick(&[13, extreme]),
    }
    let status = call.run(route);
    assert!(matches!(status, ONEDNN_RS_INVALID_ARGUMENT | ONEDNN_RS_UNSUPPORTED), "{status}");
}

/// Moves one tensor to some place in the buffer of an output.
fn refuses_an_overlap(Trial { mut call, route, mut outputs, .. }: Trial, random: &mut Random) {
    let (guest, host) = (random.below(call.tensors.len()), random.below(outputs.len()));
    let first_output = call.tensors.len() - outputs.len();
    let ((buffer, _), host) = (&mut outputs[host], first_output + host);
    let [moved, written] = [guest, host].map(|index| &call.tensors[index]);
    let (size, origin) = (usize::from(moved.c.dl.dtype.bits / 8), written.c.dl.data);
    let Some(room) = buffer.bytes().len().checked_sub(moved.layout.span() * size) else { return };
    let offset = random.below(room / size + 1) * size;
    let is_skipped = [moved, written].iter().any(|each| each.request == Some(ONEDNN_RS_SKIP));
    let is_immovable = moved.weights.is_some() || moved.c.dl.dtype.code == ONEDNN_RS_DL_BOOL;
    // At the same address, it may be in place. A mask must keep holding bools, and packed weights have no address.
    if guest == host || offset == 0 || is_skipped || is_immovable {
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
    let status = call.run(route);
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
