//! What the process keeps after many new shapes of layers, and after packing.
#![cfg(target_os = "linux")]

use onednn::DataType::{Bf16, F16, F32};
use onednn::{
    Backend, Context, Convolution, Format, LayerNorm, Layout, Linear, Matmul, PackedWeights,
    Pooling, Reduce, Result, Tensor,
};
use onednn_test_support::contexts::context;
use onednn_test_support::cpu::has_avx2;
use onednn_test_support::process::isolated;

use crate::resident_size;

const MIB: usize = 1 << 20;

fn check_growth(shapes: usize, call: impl Fn(usize, &Context) -> Result<Tensor>) {
    if onednn_sys::internal::IS_SHARED {
        // Its own cache keeps as much as its host has allowed.
        return;
    }
    let context = context(Backend::Auto, 2);
    call(0, &context).unwrap();
    let (before, mut most) = (resident_size(), 0);
    for shape in 1..=shapes {
        call(shape, &context).unwrap();
        if shape % 50 == 0 {
            most = most.max(resident_size().saturating_sub(before));
        }
    }
    // Reference code is small.
    assert!(context.stats().evictions > 0 || !has_avx2(), "the cache never filled");
    context.clear();
    let left = resident_size().saturating_sub(before);
    println!("grew by {} MiB, and kept {} MiB", most / MIB, left / MIB);
    assert!(most <= 160 * MIB && left <= 16 * MIB);
}

#[test]
fn the_new_shapes_of_decoding_stay_within_the_budget_and_are_given_back() {
    isolated(|| {
        let cache = Tensor::zeros(&[2, 1_501, 16], F32).unwrap();
        check_growth(3_000, |shape, context| {
            let (matmul, keys) = (Matmul::new().context(context), 1 + shape / 2);
            let cached = cache.narrow(1, 0, keys)?;
            let b = if shape % 2 == 0 { cached.permute(&[0, 2, 1])? } else { cached };
            matmul.apply(&Tensor::zeros(&[2, 1, b.dims()[1]], F32)?, b)
        });
    });
}

/// On AMX each of these has megabytes of code.
#[test]
fn so_do_primitives_with_much_code() {
    isolated(|| {
        check_growth(300, |shape, context| {
            let x = Tensor::zeros(&[100 + shape % 150, 300 + 2 * shape], Bf16)?;
            let w = Tensor::zeros(&[100 + shape % 97, x.dims()[1]], Bf16)?;
            Linear::new().context(context).apply(&x, &w)
        });
    });
}

fn any_layer(shape: usize, context: &Context) -> Result<Tensor> {
    let (layer, data_type) = (shape % 5, [F32, Bf16, F16][shape / 5 % 3]);
    let [channels, height, width] = [shape / 15 % 19, shape / 285 % 19, shape / 5_415];
    let dims = [1, 2 + 2 * channels, 3 + height, 3 + width];
    let x = Tensor::zeros(Layout::new(&dims, Format::ChannelsLast)?, data_type)?;
    let (x, weights) = (x.view(), |dims: &[usize]| Tensor::zeros(dims, data_type));
    match layer {
        0 => Linear::new().context(context).apply(x, &weights(&[24, dims[3]])?),
        1 => Convolution::new()
            .padding(&[1])
            .context(context)
            .apply(x, &weights(&[24, dims[1], 3, 3])?),
        2 => Pooling::max(&[2, 2]).context(context).apply(x),
        3 => LayerNorm::new(1e-5).context(context).apply(x),
        _ => Reduce::sum(&[1]).context(context).apply(x),
    }
}

#[test]
fn so_do_the_shapes_of_all_layers() {
    isolated(|| check_growth(3_000, any_layer));
}

#[test]
#[ignore = "large"]
fn so_do_100_000_shapes_of_all_layers() {
    isolated(|| check_growth(100_000, any_layer));
}

#[test]
fn the_process_holds_one_copy_of_packed_weights() {
    isolated(|| {
        let context = context(Backend::Auto, 2);
        let linear = Linear::new().context(&context);
        for (weights_type, x_type) in [(F32, F32), (Bf16, F32), (F16, F32), (Bf16, Bf16)] {
            let w = Tensor::zeros(&[4_096, 5_120], weights_type).unwrap();
            let (size, before) = (w.layout().len() * weights_type.size(), resident_size());
            let packed = PackedWeights::new(&w).unwrap();
            let x = Tensor::zeros(&[1, 5_120], x_type).unwrap();
            linear.apply(&x, &packed).unwrap();
            let growth = resident_size() - before;
            assert!(growth * 100 <= size * 115, "{weights_type} by {x_type}: {growth} for {size}");
        }
    });
}
