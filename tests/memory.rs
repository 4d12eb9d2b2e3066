//! What calls allocate, counted by a wrapper round the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use onednn::{Activation, Backend, Concat, Context, Pass, Result, Softmax, TensorMut, TensorRef};

struct Counting;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: both methods pass their arguments on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise carries over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise carries over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The tests measure the whole process, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn every_pass(context: &Context, dims: [usize; 2], x: &[f32], y: &mut [f32]) -> Result<()> {
    let x = TensorRef::new(x, &dims)?;
    let mut output = TensorMut::new(y, &dims)?;
    for softmax in
        [Softmax::new(-1), Softmax::log(0).temperature(0.7)].map(|softmax| softmax.context(context))
    {
        softmax.forward(&x, &mut output)?;
        softmax.forward_in_place(&mut output)?;
        softmax.backward_from_output(&x, &x, output.accumulate())?;
        softmax.backward_from_output_in_place(&x, &mut output)?;
    }
    for activation in [Activation::Relu, Activation::LeakyRelu(0.1), Activation::Gelu]
        .map(|activation| activation.context(context))
    {
        activation.forward(&x, output.accumulate())?;
        activation.forward_in_place(&mut output)?;
        activation.backward(&x, &x, &mut output)?;
        activation.backward_in_place(&x, &mut output)?;
    }
    let part_dims = [dims[0], 2];
    let concat = Concat::new(1).context(context);
    concat.forward(&[x.narrow(1, 0, 2)?, x.narrow(1, 2, dims[1] - 2)?], &mut output)?;
    concat.backward(
        &x,
        y.chunks_mut(2 * dims[0]).map(|part| TensorMut::new(part, &part_dims).unwrap()),
    )
}

#[test]
fn a_cached_call_allocates_nothing() -> Result<()> {
    let _turn = TURN.lock();
    for backend in [Backend::OneDnn, Backend::Auto, Backend::Native] {
        // One thread, so that this thread's count is the whole count.
        let context = Context::builder().backend(backend).threads(1).build()?;
        for dims in [[1, 10], [2_000, 52]] {
            let (x, mut y) = (vec![0.5; dims[0] * dims[1]], vec![0.0; dims[0] * dims[1]]);
            let mut allocations = || {
                let before = ALLOCATIONS.get();
                every_pass(&context, dims, &x, &mut y).map(|()| ALLOCATIONS.get() - before)
            };
            assert!(allocations()? > 0, "planning allocates, so the count works");
            assert_eq!(allocations()?, 0, "{dims:?} on {backend}");
        }
    }
    Ok(())
}

#[test]
fn a_dense_call_copies_nothing_in_place_or_not() -> Result<()> {
    let _turn = TURN.lock();
    let (x, mut y) = (vec![0.5_f32; 128_000], vec![0.0_f32; 128_000]);
    let (x, mut y) = (TensorRef::new(&x, &[128, 1000])?, TensorMut::new(&mut y, &[128, 1000])?);
    for backend in [Backend::OneDnn, Backend::Auto] {
        let context = Context::builder().backend(backend).threads(2).build()?;
        let passes = [
            (Pass::Forward, 1),
            (Pass::ForwardInPlace, 0),
            (Pass::BackwardFromOutput, 2),
            (Pass::BackwardFromOutputInPlace, 1),
        ];
        for (pass, count) in passes {
            let (inputs, outputs) = (&[x, x][..count], &[y.overwrite()]);
            for plan in [
                Softmax::new(-1).context(&context).plan(pass, inputs, outputs)?,
                Activation::Relu.context(&context).plan(pass, inputs, outputs)?,
            ] {
                assert_eq!(plan.copied_size(), 0, "{plan:?}");
                // One tile of a staged copy takes this much.
                assert!(plan.scratch_size() < 64 << 10, "{plan:?} has room for a copy");
            }
        }
        // The count does see a copy where there is one.
        let transposed = TensorRef::strided(x.as_slice::<f32>()?, &[128, 1000], &[1, 128])?;
        let plan = Activation::Relu.context(&context).plan(
            Pass::Forward,
            &[transposed],
            &[y.overwrite()],
        )?;
        assert!(plan.copied_size() >= 128_000 * size_of::<f32>());
    }
    Ok(())
}

/// Counts oneDNN's memory too, generated code included.
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn memory_stays_flat_over_100_000_distinct_shapes() -> Result<()> {
    let _turn = TURN.lock();
    let mut data = vec![0.0_f32; 40 * 50 * 50];
    for backend in [Backend::Auto, Backend::OneDnn] {
        let context = Context::builder().backend(backend).threads(1).build()?;
        let mut run = |shapes: std::ops::Range<usize>| -> Result<[usize; 2]> {
            for shape in shapes {
                // A prime step visits every shape once, and mixes small and large ones.
                let shape = shape * 7_919 % 100_000;
                let dims = [
                    1 + shape % 10,
                    1 + shape / 10 % 10,
                    1 + shape / 100 % 10,
                    1 + shape / 1_000 % 10,
                    1 + shape / 10_000,
                ];
                Softmax::new(-1)
                    .context(&context)
                    .forward_in_place(&mut TensorMut::new(&mut data, &dims)?)?;
            }
            Ok([LIVE_BYTES.load(Relaxed), resident_bytes()])
        };
        let ([ours_before, all_before], [ours, all]) = (run(0..20_000)?, run(20_000..100_000)?);
        assert!(
            ours < ours_before + (256 << 10),
            "on {backend}, our memory grew from {ours_before} to {ours}"
        );
        assert!(
            all < all_before + (8 << 20),
            "on {backend}, the process grew from {all_before} to {all}"
        );
        let stats = context.stats();
        assert_eq!((stats.misses, stats.evictions, stats.len), (100_000, 100_000 - 1_024, 1_024));
    }
    Ok(())
}
