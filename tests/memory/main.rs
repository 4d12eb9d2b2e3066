//! What calls allocate. The counts cover the whole process, so each test has one of its own.

#[cfg(feature = "layers")]
mod footprint;
// Rayon allocates each task that it is given, and OpenMP would start a team for each caller.
#[cfg(any(onednn_runtime = "workers", clippy))]
mod many_threads;

use std::alloc::System;

use onednn::{
    Activation, Backend, Concat, Context, DataType, Error, Format, Layout, Pass, Prelu, Recycler,
    Reorder, Result, Softmax, Split, Sum, Tensor, TensorMut, TensorRef,
};
use onednn_test_support::allocations::{self, Counting, Usage, live_bytes};
use onednn_test_support::contexts::{BACKENDS, context, default_context};
use onednn_test_support::notice::note_if_single_core;
use onednn_test_support::pages;
use onednn_test_support::process::{self, process_status};
use onednn_test_support::tensors::forward_plan;

#[global_allocator]
static ALLOCATOR: Counting<System> = Counting(System);

fn resident_size() -> usize {
    process_status("RssAnon") << 10
}

fn isolated(test: impl FnOnce() -> Result<()>) {
    process::isolated(|| test().unwrap());
}

fn usage_of(work: impl FnOnce() -> Result<()>) -> Usage {
    allocations::usage_of(|| work().unwrap())
}

fn every_pass(context: &Context, dims: [usize; 2], x: &[f32], y: &mut [f32]) -> Result<()> {
    let x = TensorRef::new(x, &dims)?;
    let mut output = TensorMut::new(y, &dims)?;
    for softmax in
        [Softmax::new(-1), Softmax::log(0).temperature(0.7)].map(|softmax| softmax.context(context))
    {
        softmax.forward(x, &mut output)?;
        softmax.forward_in_place(&mut output)?;
        softmax.backward_from_output(x, x, output.accumulate())?;
        softmax.backward_from_output_in_place(x, &mut output)?;
    }
    for activation in [Activation::Relu, Activation::LeakyRelu(0.1), Activation::Gelu]
        .map(|activation| activation.context(context))
    {
        activation.forward(x, output.accumulate())?;
        activation.forward_in_place(&mut output)?;
        activation.backward(x, x, &mut output)?;
        activation.backward_in_place(x, &mut output)?;
    }
    let part_dims = [dims[0], 2];
    let concat = Concat::new(1).context(context);
    concat.forward(&[x.narrow(1, 0, 2)?, x.narrow(1, 2, dims[1] - 2)?], &mut output)?;
    concat.backward(
        x,
        y.chunks_mut(2 * dims[0]).map(|part| TensorMut::new(part, &part_dims).unwrap()),
    )
}

#[test]
fn a_cached_call_allocates_nothing_on_any_thread() {
    isolated(|| {
        note_if_single_core();
        // Rayon allocates each task that it is given.
        let teams: &[usize] = if cfg!(feature = "rayon") { &[1] } else { &[1, 3] };
        for backend in BACKENDS {
            for &threads in teams {
                let context = context(backend, threads);
                for dims in [[1, 10], [2_000, 52]] {
                    let (x, mut y) = (vec![0.5; dims[0] * dims[1]], vec![0.0; dims[0] * dims[1]]);
                    // Many rounds, since a worker need not join every call.
                    let counts = [(); 51]
                        .map(|()| usage_of(|| every_pass(&context, dims, &x, &mut y)).allocations);
                    assert!(counts[0] > 0, "planning allocates, so the count works");
                    assert_eq!(counts[1..], [0; 50], "{dims:?} on {backend}, {threads} threads");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_new_length_allocates_a_few_times_only() {
    isolated(|| {
        let context = context(Backend::Auto, 2);
        let (x, mut y) = (vec![0.5_f32; 12 * 2048], vec![0.0_f32; 12 * 2048]);
        let mut counts = Vec::new();
        for length in 2000..2048 {
            let dims = [1, 12, 1, length];
            let x = TensorRef::new(&x[..12 * length], &dims)?;
            let mut y = TensorMut::new(&mut y[..12 * length], &dims)?;
            counts.push(usage_of(|| Softmax::new(-1).context(&context).forward(x, &mut y)));
            counts.push(usage_of(|| Activation::Gelu.context(&context).backward(x, x, &mut y)));
        }
        counts.sort_by_key(|usage| usage.allocations);
        assert!(counts[counts.len() * 3 / 4].allocations <= 20, "{counts:?}");
        Ok(())
    });
}

#[test]
fn a_dense_call_copies_nothing_in_place_or_not() -> Result<()> {
    let (x, mut y) = (vec![0.5_f32; 128_000], vec![0.0_f32; 128_000]);
    let (x, mut y) = (TensorRef::new(&x, &[128, 1000])?, TensorMut::new(&mut y, &[128, 1000])?);
    for backend in [Backend::OneDnn, Backend::Auto] {
        let context = context(backend, 2);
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
        let plan = forward_plan(Activation::Relu.context(&context), &[transposed], y.dims());
        assert!(plan.copied_size() >= 128_000 * size_of::<f32>());
    }
    Ok(())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's /proc")]
fn memory_stays_flat_over_100_000_distinct_shapes() {
    isolated(|| check_flat_memory(1, 1));
}

#[test]
#[ignore = "large"]
fn memory_stays_flat_over_a_million_calls_on_two_threads() {
    isolated(|| check_flat_memory(10, 2));
}

fn check_flat_memory(calls_per_shape: usize, threads: usize) -> Result<()> {
    let mut data = vec![0.0_f32; 40 * 50 * 50];
    for backend in [Backend::Auto, Backend::OneDnn] {
        let context = context(backend, threads);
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
                let (softmax, mut x) =
                    (Softmax::new(-1).context(&context), TensorMut::new(&mut data, &dims)?);
                (0..calls_per_shape).try_for_each(|_| softmax.forward_in_place(&mut x))?;
            }
            // The second counts oneDNN's memory too, generated code included.
            Ok([live_bytes(), process_status("VmRSS") << 10])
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

#[test]
fn the_scratch_of_a_huge_call_is_not_kept() {
    isolated(|| {
        let context = context(Backend::OneDnn, 2);
        let (prelu, mut x) = (Prelu::new().context(&context), vec![1.0_f32; 5 << 20]);
        let usage = usage_of(|| {
            // oneDNN's prelu cannot work in place, so all of x goes through scratch.
            let lens = [x.len(), 10, 100];
            lens.iter().try_for_each(|&len| prelu.forward_in_place(&mut x[..len], [0.5_f32]))
        });
        assert!(usage.peak_bytes > 16 << 20 && usage.kept_bytes < 1 << 20, "{usage:?}");
        Ok(())
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's /proc")]
fn outgrown_scratch_does_not_stay_resident() {
    isolated(|| {
        let untouched = |mib: usize| std::hint::black_box(Vec::<u8>::with_capacity(mib << 20));
        // Once glibc has freed a large block, as in loading a model, it takes smaller ones from its heap.
        drop(untouched(24));
        let context = context(Backend::OneDnn, 2);
        let (prelu, mut x) = (Prelu::new().context(&context), vec![1.0_f32; 2 << 20]);
        let before = resident_size();
        let mut neighbours = Vec::new();
        for mib in 4..=8 {
            prelu.forward_in_place(&mut x[..mib << 18], [0.5_f32])?;
            neighbours.push(untouched(16));
        }
        // The five buffers have 30 MiB, and the last has 8.
        let growth = resident_size() - before;
        assert!(growth < 16 << 20, "{growth} bytes");
        Ok(())
    });
}

/// Plans a concat of `count` parts of three channels each.
fn plan_parts(context: &Context, count: usize, format: Format) -> Result<Usage> {
    let zeros = |channels| Tensor::zeros(Layout::new(&[2, channels], format)?, DataType::F32);
    let (part, mut joined) = (zeros(3)?, zeros(3 * count)?);
    let (parts, outputs) = (vec![part.view(); count], [joined.overwrite()]);
    Ok(usage_of(|| Concat::new(1).context(context).plan(Pass::Forward, &parts, &outputs).map(drop)))
}

#[test]
fn planning_grows_in_step_with_the_parts_and_within_the_room_that_it_asked_for() {
    isolated(|| {
        for backend in BACKENDS {
            let context = default_context(backend);
            for (format, pieces) in [(Format::Plain, 1), (Format::Blocked8, 2)] {
                let few = plan_parts(&context, 2_000, format)?;
                let many = plan_parts(&context, 8_000, format)?;
                assert!(many.allocations < few.allocations * 9 / 2, "{few:?}, then {many:?}");
                // The peak is the trial allocation, with a margin for what else is live.
                let room = 8_001 * pieces * (4 << 10);
                assert!(
                    (room..room + (64 << 10)).contains(&many.peak_bytes),
                    "{many:?} on {backend}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn huge_plans_stay_within_the_budget_of_the_cache() {
    isolated(|| {
        let context = default_context(Backend::Auto);
        let plan = |extra: usize| plan_parts(&context, 50_000 + extra, Format::Plain).map(drop);
        let usage = usage_of(|| (0..7).try_for_each(plan));
        assert!((64 << 20..128 << 20).contains(&usage.kept_bytes), "{usage:?}");

        let before = context.stats();
        plan(6)?;
        assert_eq!(context.stats().hits, before.hits + 1, "the latest plan is kept");
        let usage = plan_parts(&context, 300_000, Format::Plain)?;
        assert!(usage.kept_bytes < 1 << 20, "a plan above the budget is kept: {usage:?}");
        assert_eq!(context.stats().len, before.len);
        Ok(())
    });
}

#[test]
fn a_plan_for_2_to_the_40_elements_is_small() {
    isolated(|| {
        const SPAN: usize = 1 << 44;
        let start = pages::reserve(SPAN);

        let shapes = [[1, (1 << 40) + 1, 1], [1_021, 1_048_583, 1_031], [(1 << 36) + 1, 3, 5]];
        for (dims, format) in shapes.into_iter().flat_map(|dims| {
            [Format::Plain, Format::ChannelsLast, Format::Blocked8].map(|format| (dims, format))
        }) {
            let layout = Layout::new(&dims, format)?;
            assert!(layout.span() * size_of::<f32>() <= SPAN);
            // SAFETY: the layout fits the mapping, just checked, and planning touches no element.
            let mut y = unsafe { TensorMut::from_raw_parts(start.cast(), layout, DataType::F32) }?;
            let (x, y) = (TensorRef::strided(&[1.0_f32], &dims, &[0; 3])?, [y.overwrite()]);
            let slope = TensorRef::new(&[1.0_f32], &[1, 1, 1])?;
            for backend in BACKENDS {
                let context = &context(backend, 2);
                let usage = usage_of(|| {
                    let softmax = Softmax::new(1).context(context);
                    let plans = [
                        softmax.plan(Pass::Forward, &[x], &y),
                        softmax.plan(Pass::BackwardFromOutput, &[x, x], &y),
                        Activation::Gelu.context(context).plan(Pass::Forward, &[x], &y),
                        Activation::Relu.context(context).plan(Pass::ForwardInPlace, &[], &y),
                        Prelu::new().context(context).plan(Pass::Forward, &[x, slope], &y),
                        Sum::new().context(context).plan(Pass::Forward, &[x, x], &y),
                        Reorder::new().context(context).plan(Pass::Forward, &[x], &y),
                        Concat::new(1).context(context).plan(Pass::Forward, &[x], &y),
                        Split::new(1).context(context).plan(Pass::Forward, &[x], &y),
                    ];
                    plans.into_iter().try_for_each(|plan| match plan {
                        Err(Error::Unsupported { .. }) if backend == Backend::OneDnn => Ok(()),
                        other => other.map(drop),
                    })
                });
                assert!(usage.peak_bytes < 1 << 20, "{layout:?} on {backend}: {usage:?}");
            }
        }
        // SAFETY: no view of the mapping is left.
        unsafe { pages::release(start, SPAN) };
        Ok(())
    });
}

#[test]
fn a_recycler_serves_repeated_steps_from_bounded_memory_and_frees_it() {
    isolated(|| {
        let (data, context) = (vec![-1.0_f32; 1 << 18], context(Backend::Auto, 1));
        let relu = Activation::Relu.context(&context);
        let step = |lens: &[usize]| {
            lens.iter().try_for_each(|&len| {
                let first = relu.apply(&data[..len])?;
                relu.apply(&first).map(drop)
            })
        };
        let (recycler, lens) = (Recycler::new(), [1 << 15, 1 << 18, 1 << 16, 1 << 17]);
        recycler.run(|| step(&lens))?;
        assert_eq!(usage_of(|| recycler.run(|| step(&lens))).allocations, 0);
        assert_eq!(recycler.size(), 2 << 20);
        assert_eq!(usage_of(|| step(&lens[..1])).allocations, 2, "outside a run");

        let before = live_bytes();
        drop(recycler);
        assert!(before - live_bytes() >= 2 << 20);
        Ok(())
    });
}

#[test]
fn a_recycler_does_not_keep_the_inputs_that_its_runs_consume() {
    isolated(|| {
        let (recycler, ones) = (Recycler::new(), vec![1.0_f32; 1 << 16]);
        for _ in 0..5 {
            let x = Tensor::from_slice(&ones, &[1 << 16])?;
            recycler.run(|| Activation::Relu.apply(x).map(drop))?;
            assert_eq!(recycler.size(), 1 << 18);
        }
        Ok(())
    });
}

#[test]
fn recycled_zeros_are_zero_and_a_panic_ends_the_run() {
    isolated(|| {
        let (recycler, ones) = (Recycler::new(), vec![1.0_f32; 1 << 16]);
        let failed = std::panic::catch_unwind(|| {
            recycler.run(|| {
                let _dirty = Tensor::from_slice(&ones, &[1 << 16]);
                Recycler::new().run(|| panic!("in a nested run"))
            })
        });
        drop(Tensor::from_slice(&ones, &[1 << 16])?);
        assert_eq!((failed.is_err(), recycler.size()), (true, 1 << 18));
        let zeros = recycler.run(|| Tensor::zeros(&[1 << 15], DataType::F32))?;
        assert_eq!(recycler.size(), 0);
        drop(recycler);
        assert!(zeros.as_slice::<f32>()?.iter().all(|&value| value == 0.0));
        Ok(())
    });
}
