//! Packed weights stand for the plain ones, however they are used.

use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use onednn::{
    Backend, Context, Convolution, DataType, Format, Layout, Linear, Matmul, Output, PackedWeights,
    Pass, Plan, Reorder, Tensor, TensorRef,
};
use onednn_test_support::contexts::{context, shared_context};
use onednn_test_support::cpu::generates_code;

use crate::sample::{in_format, values};

const CHANNELS: usize = 32;
const MAX_LAYOUTS: usize = 4;

/// Each pass that reads weights. Its result has the dims of its input.
#[derive(Clone, Copy, Debug)]
enum Product {
    Matmul,
    MatmulBackward,
    Linear,
    LinearBackward,
    Convolution,
    ConvolutionBackward,
}

const OF_MATRICES: [Product; 4] =
    [Product::Matmul, Product::MatmulBackward, Product::Linear, Product::LinearBackward];
const OF_KERNELS: [Product; 2] = [Product::Convolution, Product::ConvolutionBackward];

/// Small, so that a sum is exact in any order.
fn integers(dims: &[usize], seed: u64) -> Tensor {
    let mut rng = Rng::with_seed(seed);
    let values = Vec::from_iter((0..dims.iter().product()).map(|_| f32::from(rng.i8(-3..=3))));
    Tensor::from_slice(&values, dims).unwrap()
}

/// Weights, with the passes that take them.
fn families() -> [(Tensor, &'static [Product]); 2] {
    [
        (integers(&[CHANNELS, CHANNELS], 1), &OF_MATRICES),
        (integers(&[CHANNELS, CHANNELS, 3, 3], 1), &OF_KERNELS),
    ]
}

fn pack(weights: &Tensor) -> PackedWeights {
    PackedWeights::new(&weights.view()).unwrap()
}

fn zeros_like(model: &Tensor) -> Tensor {
    Tensor::zeros(*model.layout(), DataType::F32).unwrap()
}

fn same_size() -> Convolution<'static> {
    Convolution::new().padding(&[1])
}

impl Product {
    /// So many rows, or an image of that width.
    fn input(self, len: usize) -> Tensor {
        match self {
            Self::Convolution | Self::ConvolutionBackward => {
                in_format(&integers(&[1, CHANNELS, 3, len], 2), Format::ChannelsLast)
            }
            _ => integers(&[len, CHANNELS], 2),
        }
    }

    fn run(self, input: &Tensor, w: TensorRef<'_>, context: &Context) -> Vec<f32> {
        let (x, mut result) = (input.view(), zeros_like(input));
        let (matmul, linear) = (Matmul::new().context(context), Linear::new().context(context));
        match self {
            Self::Matmul => matmul.forward(&x, w, &mut result),
            Self::MatmulBackward => {
                matmul.backward(&x, w, &x, result.overwrite(), Output::skip(w.dims()))
            }
            Self::Linear => linear.forward(&x, w, &mut result),
            Self::LinearBackward => linear.backward_data(&x, w, &mut result),
            Self::Convolution => same_size().context(context).forward(&x, w, &mut result),
            Self::ConvolutionBackward => {
                same_size().context(context).backward_data(&x, w, &mut result)
            }
        }
        .unwrap();
        values(&result)
    }

    #[track_caller]
    fn assert_agrees(self, len: usize, [w, plain]: [TensorRef<'_>; 2], context: &Context) {
        let x = self.input(len);
        let [found, expected] = [w, plain].map(|w| self.run(&x, w, context));
        assert!(found == expected, "{self:?} of {:?} on {} threads", x.dims(), context.threads());
    }
}

/// Given their size at first and after each call. Layouts are padded, so their bytes do not tell.
fn layouts_kept(mut sizes: Vec<usize>) -> usize {
    sizes.dedup();
    assert!(sizes.is_sorted(), "{sizes:?}");
    sizes.len() - 1
}

#[test]
fn they_serve_many_shapes_and_teams_with_a_few_layouts() {
    for (plain, products) in families() {
        let packed = pack(&plain);
        let mut sizes = vec![packed.size()];
        assert_eq!(sizes, [plain.layout().len() * size_of::<f32>()]);
        for context in [1, 2, 5].map(|threads| context(Backend::Auto, threads)) {
            for len in [1, 2, 7, 65] {
                for product in products {
                    product.assert_agrees(len, [packed.view(), plain.view()], &context);
                    sizes.push(packed.size());
                }
            }
        }
        // Reference code reads the plain copy.
        let (least, kept) = (usize::from(generates_code()), layouts_kept(sizes));
        assert!((least..=MAX_LAYOUTS).contains(&kept), "{packed:?} keep {kept}");
    }
}

/// Each group count wants a layout of its own.
#[test]
fn layouts_beyond_the_kept_ones_take_no_room_and_give_the_same_results() {
    let plain = integers(&[64, 16, 3, 3], 1);
    let packed = pack(&plain);
    let mut sizes = vec![packed.size()];
    for groups in [1, 2, 4, 8, 16, 32].repeat(2) {
        let x = integers(&[1, 16 * groups, 3, 4], 2);
        let [found, expected] = [packed.view(), plain.view()]
            .map(|w| values(&same_size().groups(groups).apply(&x.view(), w).unwrap()));
        assert!(found == expected, "{groups} groups");
        sizes.push(packed.size());
    }
    assert_eq!(layouts_kept(sizes), if generates_code() { MAX_LAYOUTS } else { 0 });
}

#[test]
fn a_repeated_call_and_a_clone_add_no_layout() {
    let context = shared_context(Backend::Auto);
    for (plain, products) in families() {
        let (packed, x) = (pack(&plain), products[0].input(8));
        let clone = packed.clone();
        products[0].run(&x, packed.view(), context);
        let size = packed.size();
        assert_eq!(clone.size(), size);
        products[0].run(&x, clone.view(), context);
        assert_eq!(packed.size(), size);
    }
}

#[test]
fn they_outlive_and_ignore_changes_of_their_source() {
    for (mut source, products) in families() {
        let (packed, original) = (pack(&source), in_format(&source, Format::Plain));
        source.as_mut_slice::<f32>().unwrap().fill(f32::NAN);
        drop(source);
        for product in products {
            product.assert_agrees(
                8,
                [packed.view(), original.view()],
                shared_context(Backend::Auto),
            );
        }
    }
}

#[test]
fn their_source_may_have_any_layout_and_float_type() {
    for (plain, products) in families() {
        for (format, data_type) in [
            (Format::ChannelsLast, DataType::F32),
            (Format::Blocked16, DataType::F32),
            (Format::Plain, DataType::Bf16),
            (Format::Blocked8, DataType::F16),
        ] {
            let layout = Layout::new(plain.dims(), format).unwrap();
            let packed = pack(&Reorder::new().apply(&plain.view(), layout, data_type).unwrap());
            assert_eq!(packed.view().data_type(), data_type);
            for product in products {
                product.assert_agrees(
                    8,
                    [packed.view(), plain.view()],
                    shared_context(Backend::Auto),
                );
            }
        }
    }
}

#[test]
fn threads_race_to_make_their_layouts() {
    const THREADS: usize = 6;
    for (plain, products) in families() {
        let (packed, barrier) = (pack(&plain), Barrier::new(THREADS));
        thread::scope(|scope| {
            for index in 0..THREADS {
                // Moving a clone needs `Send`, and lending the original needs `Sync`.
                let (clone, packed, plain, barrier) = (packed.clone(), &packed, &plain, &barrier);
                scope.spawn(move || {
                    let (product, context) =
                        (products[index % products.len()], shared_context(Backend::Auto));
                    let x = product.input(1 + 8 * (index % 3));
                    let expected = product.run(&x, plain.view(), context);
                    barrier.wait();
                    for weights in [packed, &clone] {
                        assert!(
                            product.run(&x, weights.view(), context) == expected,
                            "{product:?}"
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn a_plan_takes_any_weights_of_its_dims_whether_packed_or_not() {
    let context = shared_context(Backend::Auto);
    for (plain, products) in families() {
        let (product, other) = (products[0], integers(plain.dims(), 3));
        let (packed, other_packed, x) = (pack(&plain), pack(&other), product.input(8));
        let plan = |w| -> Plan {
            let (inputs, mut y) = ([x.view(), w], zeros_like(&x));
            match product {
                Product::Matmul => {
                    Matmul::new().context(context).plan(Pass::Forward, &inputs, &[y.overwrite()])
                }
                _ => same_size().context(context).plan(Pass::Forward, &inputs, &[y.overwrite()]),
            }
            .unwrap()
        };
        for plan in [plan(packed.view()), plan(plain.view())] {
            for (w, source) in
                [(packed.view(), &plain), (other_packed.view(), &other), (plain.view(), &plain)]
            {
                let mut y = zeros_like(&x);
                plan.run(&[x.view(), w], &mut [y.overwrite()]).unwrap();
                assert!(values(&y) == product.run(&x, source.view(), context), "{plan:?}");
            }
        }
    }
}

/// The two halves have the same dims and strides, so a layout kept for one would fit the other.
#[test]
fn a_narrowed_permuted_or_reshaped_view_is_an_ordinary_one() {
    let plain = integers(&[2 * CHANNELS, CHANNELS], 1);
    let packed = pack(&plain);
    let views = [packed.view(), plain.view()];
    for half in [0, 1] {
        let narrowed = views.map(|w| w.narrow(0, half * CHANNELS, CHANNELS).unwrap());
        let permuted = narrowed.map(|w| w.permute(&[1, 0]).unwrap());
        for (product, pair) in
            OF_MATRICES.into_iter().flat_map(|one| [(one, narrowed), (one, permuted)])
        {
            product.assert_agrees(8, pair, shared_context(Backend::Auto));
        }
    }
    let reshaped = views.map(|w| w.reshape(&[CHANNELS, 2 * CHANNELS]).unwrap());
    let permuted = views.map(|w| w.permute(&[1, 0]).unwrap());
    let x = integers(&[8, CHANNELS], 2);
    for pair in [reshaped, permuted] {
        let [found, expected] = pair.map(|w| values(&Matmul::new().apply(&x.view(), w).unwrap()));
        assert!(found == expected, "{:?}", pair[0]);
    }
    assert_eq!(packed.size(), plain.layout().len() * size_of::<f32>());
}

#[test]
fn a_factor_may_be_a_vector_a_batch_or_empty() {
    for (a, b) in [
        (&[5, 8][..], &[8][..]),
        (&[3, 5, 8], &[3, 8, 4]),
        (&[5, 8], &[3, 8, 4]),
        (&[5, 0], &[0, 4]),
        (&[5, 8], &[8, 0]),
    ] {
        let (a, b) = (integers(a, 1), integers(b, 2));
        let [found, expected] = [pack(&b).view(), b.view()]
            .map(|b| values(&Matmul::new().apply(&a.view(), b).unwrap()));
        assert_eq!(found, expected, "{a:?} by {b:?}");
    }
}
