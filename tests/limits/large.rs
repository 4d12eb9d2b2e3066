//! Tensors past the reach of 32 bits. Run these one at a time: each needs up to 9 GiB.
//!
//! All data recurs with a prime period, so one period of expected values checks every element.

use std::iter::zip;

use onednn::primitive::{
    self, Argument, Binary, Eltwise, Engine, FormatTag, Memory, MemoryDesc, Operation, Role, Stream,
};
use onednn::{
    Activation, Backend, Concat, Context, DataType, Element, Output, Prelu, Reorder, Result,
    Softmax, Split, Sum, TensorMut, TensorRef, bf16,
};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::primitive::execute;

use crate::samples::{PERIOD, sample, softmax};
use crate::size::{assert_unsupported, check_many_parts};

/// Above 2³¹, and a multiple of [`PERIOD`] and of 4.
const HUGE: usize = ((1 << 31) + (1 << 20)) / (4 * PERIOD) * (4 * PERIOD);

trait Number: Element + PartialEq + Into<f64> {
    const TOLERANCE: f64;
    fn of(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $tolerance:expr, $of:expr;)*) => {$(
        impl Number for $type {
            const TOLERANCE: f64 = $tolerance;
            fn of(value: f64) -> Self {
                $of(value)
            }
        }
    )*};
}

numbers! {
    f64: 1e-8, |value| value;
    f32: 1e-5, |value| value as f32;
    bf16: 1.0 / 255.0, bf16::from_f64;
    u8: 0.0, |value| value as u8;
}

fn fill<T: Number>(data: &mut [T], period: usize, value: impl Fn(usize) -> f64) {
    let block: Vec<_> = (0..64 * period).map(|index| T::of(value(index % period))).collect();
    data.chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
}

fn filled<T: Number>(len: usize, value: impl Fn(usize) -> f64) -> Vec<T> {
    let mut data = vec![T::of(0.0); len];
    fill(&mut data, PERIOD, value);
    data
}

#[track_caller]
fn assert_recurs<T: Number>(data: &[T], period: usize, expected: impl Fn(usize) -> f64) {
    let expected: Vec<_> = (0..period).map(expected).collect();
    let first = &data[..period];
    for (number, chunk) in data.chunks(period).enumerate() {
        // With no early exit, so that it compiles to vector code.
        if number > 0 && zip(chunk, first).fold(true, |all, (a, b)| all & (a == b)) {
            continue;
        }
        for (index, (&found, expected)) in zip(chunk, &expected).enumerate() {
            let (found, index): (f64, _) = (found.into(), number * period + index);
            let is_close = (found - expected).abs() <= T::TOLERANCE * expected.abs();
            assert!(is_close, "{found} for {expected} at {index}");
        }
    }
}

/// Unlike the clock, this leaves out the turns of other processes.
fn processor_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Runs `check` on a sixteenth of `len` and on all of it, and prints how the time per element grew.
fn timed(name: &str, len: usize, mut check: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let mut seconds_each = |len| {
        let start = processor_seconds();
        check(len).map(|()| (processor_seconds() - start) / len as f64)
    };
    let (small, large) =
        (seconds_each((len / 16).next_multiple_of(4 * PERIOD))?, seconds_each(len)?);
    println!("{name}: {:.2} ns each, {:.2} times that of a sixteenth", large * 1e9, large / small);
    Ok(())
}

/// Runs `check` on the start of one buffer of samples, which is filled anew each time.
fn on_samples<T: Number>(
    name: &str,
    len: usize,
    backends: &[Backend],
    check: impl Fn(&Context, &mut [T]) -> Result<()>,
) -> Result<()> {
    let mut data = filled::<T>(len, sample);
    backends.iter().try_for_each(|&backend| {
        timed(&format!("{name}, {}, {backend}", T::DATA_TYPE), len, |len| {
            fill(&mut data[..len], PERIOD, sample);
            check(&context(backend, 2), &mut data[..len])
        })
    })
}

fn check_rows<T: Number>(context: &Context, x: &mut [T]) -> Result<()> {
    let dims = [x.len() / PERIOD, PERIOD];
    Softmax::new(1).context(context).forward_in_place(&mut TensorMut::new(x, &dims)?)?;
    let y = softmax((0..PERIOD).map(sample), 1);
    assert_recurs(x, PERIOD, |index| y[index]);
    Ok(())
}

fn check_columns<T: Number>(context: &Context, x: &mut [T]) -> Result<()> {
    // One short of a multiple of the period, so that the four rows differ.
    let columns = x.len() / 4 - 1;
    Softmax::new(0).context(context).forward_in_place(&mut TensorMut::new(x, &[4, columns])?)?;
    for (row, y) in x.chunks(columns).take(4).enumerate() {
        assert_recurs(y, PERIOD, |column| {
            softmax((0..4).map(|row| sample(row * columns + column)), 1)[row]
        });
    }
    Ok(())
}

/// Both passes on `LANES` interleaved lanes, each of which meets all samples equally often.
fn check_long_lanes<T: Number, const LANES: usize>(context: &Context, x: &mut [T]) -> Result<()> {
    let (dims, op) = ([x.len() / LANES, LANES], Softmax::new(0).context(context));
    op.forward_in_place(&mut TensorMut::new(x, &dims)?)?;
    let y = softmax((0..PERIOD).map(sample), dims[0] / PERIOD);
    assert_recurs(x, PERIOD, |index| y[index]);

    fill(x, PERIOD, |index| sample(index).abs());
    let y = [T::of(1.0 / 1024.0)];
    let y = TensorRef::strided(&y, &dims, &[0, 0])?;
    op.backward_from_output_in_place(y, &mut TensorMut::new(x, &dims)?)?;
    let sum = (0..PERIOD).map(|index| sample(index).abs()).sum::<f64>() * (dims[0] / PERIOD) as f64;
    assert_recurs(x, PERIOD, |index| (sample(index).abs() - sum / 1024.0) / 1024.0);
    Ok(())
}

fn check_elementwise<T: Number>(context: &Context, x: &mut [T]) -> Result<()> {
    let (dims, one) = ([x.len()], [T::of(1.0)]);
    let (mut view, ones) = (TensorMut::new(x, &dims)?, TensorRef::strided(&one, &dims, &[0])?);
    Sum::new().context(context).forward_in_place(&mut view, &[ones])?;
    Activation::Relu.context(context).forward_in_place(&mut view)?;
    Activation::Tanh.context(context).forward_in_place(&mut view)?;
    assert_recurs(x, PERIOD, |index| (sample(index) + 1.0).max(0.0).tanh());
    Ok(())
}

#[test]
#[ignore = "large"]
fn softmax_is_right_above_2_to_the_31_elements() -> Result<()> {
    on_samples::<f32>("softmax of rows", HUGE, &BACKENDS, check_rows)?;
    on_samples::<f32>("softmax of columns", HUGE, &BACKENDS, check_columns)?;
    on_samples::<bf16>("softmax of one lane", HUGE, &[Backend::Auto], check_long_lanes::<_, 1>)
}

#[test]
#[ignore = "large"]
fn a_lane_of_100_million_elements_does_not_drift() -> Result<()> {
    const LEN: usize = 100_000_000_usize.next_multiple_of(4 * PERIOD);
    let ours = [Backend::Auto, Backend::Native];
    on_samples::<f32>("one lane", LEN, &ours, check_long_lanes::<_, 1>)?;
    on_samples::<f32>("two strided lanes", 2 * LEN, &ours, check_long_lanes::<_, 2>)?;
    on_samples::<f64>("one lane", LEN, &ours[..1], check_long_lanes::<_, 1>)
}

#[test]
#[ignore = "large"]
fn elementwise_operators_are_right_above_2_to_the_31_elements() -> Result<()> {
    on_samples::<f32>("sum, relu and tanh", HUGE, &BACKENDS, check_elementwise)
}

#[test]
#[ignore = "large"]
fn prelu_and_its_slope_gradient_are_right_above_2_to_the_31_elements() -> Result<()> {
    let check = |context: &Context, x: &mut [bf16]| {
        let (dims, prelu) = ([x.len()], Prelu::new().context(context));
        let (slope, mut d_slope) = ([0.5_f32], [0.0_f32]);
        prelu.backward(&*x, slope, &*x, Output::skip(&dims), &mut d_slope)?;
        let squares: f64 = (0..PERIOD).map(|index| sample(index).min(0.0).powi(2)).sum();
        assert_recurs(&d_slope, 1, |_| squares * (x.len() / PERIOD) as f64);

        prelu.forward_in_place(x, slope)?;
        assert_recurs(x, PERIOD, |index| sample(index).max(sample(index) / 2.0));
        Ok(())
    };
    on_samples("prelu", HUGE, &[Backend::Auto, Backend::Native], check)?;
    let on_library = check(&context(Backend::OneDnn, 2), &mut filled(HUGE, sample));
    assert_unsupported(on_library, "`Backend::Auto` runs it");
    Ok(())
}

#[test]
#[ignore = "large"]
fn copies_are_right_above_2_to_the_32_bytes() -> Result<()> {
    let byte = |index: usize| (index % PERIOD) as f64;
    let (mut part, mut whole) = (filled::<u8>(HUGE, byte), filled::<u8>(2 * HUGE, byte));
    BACKENDS.into_iter().try_for_each(|backend| {
        let context = context(backend, 2);
        timed(&format!("concat, split and transpose, u8, {backend}"), HUGE, |len| {
            let (part, whole) = (&mut part[..len], &mut whole[..2 * len]);
            for (axis, dims) in [(0, [1, len]), (1, [len / PERIOD, PERIOD])] {
                let mut joined_dims = dims;
                joined_dims[axis] *= 2;
                whole.fill(255);
                let parts = [TensorRef::new(part, &dims)?; 2];
                let joined = TensorMut::new(whole, &joined_dims)?;
                Concat::new(axis as isize).context(&context).forward(&parts, joined)?;
                assert_recurs(whole, PERIOD, byte);

                part.fill(255);
                let parts = [Output::skip(&dims), TensorMut::new(part, &dims)?.into()];
                let joined = TensorRef::new(whole, &joined_dims)?;
                Split::new(axis as isize).context(&context).forward(joined, parts)?;
                assert_recurs(part, PERIOD, byte);
            }
            let columns = TensorRef::strided(part, &[4, len / 4], &[1, 4])?;
            Reorder::new()
                .context(&context)
                .forward(columns, TensorMut::new(whole, &[4, len / 4])?)?;
            for (row, found) in whole[..len].chunks(len / 4).enumerate() {
                assert_recurs(found, PERIOD, |column| byte(4 * column + row));
            }
            Ok(())
        })
    })
}

#[test]
#[ignore = "large"]
fn primitives_are_right_above_2_to_the_31_elements_or_refused() -> Result<()> {
    let (context, mut stream) = (context(Backend::OneDnn, 2), Stream::new(Engine::cpu()?)?);
    let plain = |dims: [usize; 2], data_type| MemoryDesc::new(&dims, data_type, FormatTag::AB);
    let rows = plain([HUGE / PERIOD, PERIOD], DataType::F32)?;
    let (one, accurate) = (plain([1, 1], DataType::F32)?, primitive::SoftmaxAlgorithm::Accurate);

    let mut x = filled::<f32>(HUGE, sample);
    let (mut memory, two) =
        (Memory::borrowed_mut(&mut x, &rows)?, Memory::borrowed(&[2.0_f32], &one)?);
    for (operation, second) in [
        (Operation::binary(Binary::Mul, &rows, &one, &rows), Some(&two)),
        (Operation::eltwise_forward(Eltwise::Relu { slope: 0.0 }, &rows, &rows), None),
        (Operation::softmax_forward(accurate, &rows, &rows, 1), None),
    ] {
        let second = second.map(|memory| Argument::input(Role::Src(1), memory));
        let arguments = [Argument::in_place(Role::Src(0), &mut memory)].into_iter().chain(second);
        context.primitive(&operation)?.execute(&mut stream, arguments)?;
    }
    let y = softmax((0..PERIOD).map(|index| (2.0 * sample(index)).max(0.0)), 1);
    assert_recurs(memory.as_slice::<f32>()?, PERIOD, |index| y[index]);
    drop(memory);
    drop(x);

    let columns = plain([4, HUGE / 4], DataType::F32)?;
    let strided_softmax = Operation::softmax_forward(accurate, &columns, &columns, 0);
    assert_unsupported(context.primitive(&strided_softmax), "32-bit offsets");

    let byte = |index: usize| (index % PERIOD) as f64;
    let (x, mut y) = (filled::<u8>(HUGE, byte), vec![0_u8; HUGE]);
    let bytes = plain([4, HUGE / 4], DataType::U8)?;
    for operation in [
        Operation::reorder(&bytes, &bytes),
        Operation::concat(std::slice::from_ref(&bytes), &bytes, 1),
    ] {
        y.fill(255);
        execute(&context.primitive(&operation)?, &x, &mut y)?;
        assert_recurs(&y, PERIOD, byte);
    }
    let interleaved = MemoryDesc::new(bytes.dims(), DataType::U8, FormatTag::BA)?;
    execute(&context.primitive(&Operation::reorder(&interleaved, &bytes))?, &x, &mut y)?;
    for (row, found) in y.chunks(HUGE / 4).enumerate() {
        assert_recurs(found, PERIOD, |column| byte(4 * column + row));
    }
    Ok(())
}

#[test]
#[ignore = "large"]
fn a_million_parts_are_joined_and_split() -> Result<()> {
    BACKENDS.into_iter().try_for_each(|backend| {
        timed(&format!("parts, {backend}"), 1_000_000, |count| check_many_parts(backend, count))
    })
}
