//! One plan serves a whole generation, in little memory.

use std::thread;

use onednn::DataType::{Bf16, F32};
use onednn::{Attention, Backend, Pass, Result, Tensor};
use onednn_catalog::{AttentionOp, Op};
use onednn_test_support::allocations::usage_of;
use onednn_test_support::contexts::context;
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{Arrangement, Case, Sample, overwrite};
use onednn_test_support::process::isolated;
use onednn_test_support::tensors::{forward_plan, values, zeros};

use super::backends;
use crate::refusals::distinct;

const PASSES: [Pass; 2] = [Pass::Forward, Pass::Backward];
const DIM: usize = 16;
const CAPACITY: usize = 700;
const KEYS: [usize; 10] = [40, 41, 1, 2, 64, 255, 256, 257, 513, CAPACITY];

#[test]
fn a_new_number_of_keys_or_a_new_offset_needs_no_new_plan() {
    for pass in PASSES {
        for (queries, data_type, held) in
            [(1, F32, None), (1, Bf16, Some(0)), (20, F32, Some(0)), (20, Bf16, None)]
        {
            for &backend in backends() {
                let context = context(backend, 3);
                for keys in KEYS {
                    let causal = Some(keys.saturating_sub(queries));
                    let op = AttentionOp {
                        causal,
                        mask: held,
                        bias: held,
                        ..AttentionOp::new(2, keys, DIM)
                    };
                    let case = Case::of(&op.on([1, 4, queries, DIM]), pass).typed(data_type);
                    for cache in [0, CAPACITY - keys].map(|room| Arrangement::narrowed(room * DIM))
                    {
                        case.clone().arranged(&cache, &cache).guarded(Edge::End).check(&context);
                        assert_eq!(context.stats().misses, 1, "on {backend}, {case:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_kept_plan_runs_on_a_cache_that_grows_and_checks_its_dims() -> Result<()> {
    let (q, cache) = (distinct(&[2, 4, 1, DIM]), distinct(&[2, 2, CAPACITY, DIM]));
    let (first, mut y) = (cache.narrow(2, 0, 5)?, zeros(q.dims()));
    let plan = forward_plan(Attention::new(), &[q.view(), first, first], q.dims());
    for keys in KEYS {
        let (k, v) = (cache.narrow(2, 0, keys)?, cache.narrow(2, CAPACITY - keys, keys)?);
        plan.run(&[q.view(), k, v], &mut [y.overwrite()])?;
        assert_eq!(values(&y), values(&Attention::new().apply(&q, k, v)?), "{keys} keys");
    }
    let (before, shorter) = (values(&y), cache.narrow(2, 0, 4)?);
    assert!(plan.run(&[q.view(), first, shorter], &mut [y.overwrite()]).is_err());
    assert_eq!(values(&y), before);
    Ok(())
}

#[test]
fn a_causal_plan_that_ends_at_the_last_key_follows_a_growing_cache() -> Result<()> {
    let (q, cache) = (distinct(&[1, 2, 2, DIM]), distinct(&[1, 1, 9, DIM]));
    let (first, mut y) = (cache.narrow(2, 0, 5)?, zeros(q.dims()));
    for (planned, followed) in [(3, 7), (1, 1)] {
        let plan =
            forward_plan(Attention::new().causal(planned), &[q.view(), first, first], q.dims());
        plan.run(&[q.view(), cache.view(), cache.view()], &mut [y.overwrite()])?;
        assert_eq!(
            values(&y),
            values(&Attention::new().causal(followed).apply(&q, &cache, &cache)?)
        );
    }
    Ok(())
}

#[test]
fn calls_that_share_a_plan_keep_their_own_scale_and_offset() {
    let (context, plain) = (context(Backend::Auto, 2), AttentionOp::new(1, 9, 4));
    for (scale, causal) in [(None, None), (Some(2.0), None), (Some(2.0), Some(0)), (None, Some(3))]
    {
        for case in
            Case::each_pass(&Op::Attention(AttentionOp { scale, causal, ..plain }), &[1, 2, 5, 4])
        {
            case.check(&context);
        }
    }
}

#[test]
fn extra_memory_grows_with_the_length_and_not_with_its_square() {
    isolated(|| {
        for pass in PASSES {
            // A new thread has no scratch yet.
            let peak_bytes = |len: usize| {
                let causal = AttentionOp { causal: Some(0), ..AttentionOp::new(1, len, DIM) };
                let mut sample = Sample::drawn(causal.on([1, 1, len, DIM]), F32);
                sample.with_call(pass, &context(Backend::Auto, 1), |call, _, outputs| {
                    let run = || usage_of(|| call.run(&mut overwrite(outputs)).unwrap()).peak_bytes;
                    thread::scope(|scope| scope.spawn(run).join().unwrap())
                })
            };
            let [short, long] = [1_024, 4_096].map(peak_bytes);
            let scores = 4_096 * 4_096 * size_of::<f32>();
            assert!(
                short > 0 && long <= 4 * short && long < scores / 10,
                "{pass:?}: {short}, {long}"
            );
        }
    });
}

/// A prompt in pieces and then single tokens, as a decoder makes them, against one call on all.
#[test]
fn a_growing_cache_gives_what_one_causal_call_gives() -> Result<()> {
    const TOKENS: usize = 300;
    let projection = distinct(&[1, TOKENS, 6 + 2 + 2, DIM]);
    let heads = |first, count| projection.narrow(2, first, count)?.transpose(1, 2);
    let (q, k, v) = (heads(0, 6)?, heads(6, 2)?, heads(8, 2)?);
    let (whole, mut cached) = (Attention::new().causal(0).apply(q, k, v)?, 0);
    let mut pieces = Tensor::zeros(&[1, TOKENS, 6, DIM], F32)?;
    for new in [130, 120, 5, 1, 1, 1, 2, 40] {
        let [k, v] = [k, v].map(|all| all.narrow(2, 0, cached + new));
        let y = pieces.view_mut().narrow(1, cached, new)?.transpose(1, 2)?;
        Attention::new().causal(cached).forward(q.narrow(2, cached, new)?, k?, v?, y)?;
        cached += new;
    }
    let found = pieces.transpose(1, 2)?.to_vec::<f32>()?;
    approx::assert_abs_diff_eq!(found[..], whole.to_vec::<f32>()?[..], epsilon = 1e-5);
    Ok(())
}
