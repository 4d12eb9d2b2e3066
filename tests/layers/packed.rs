//! Packed weights stand for the plain ones, however they are used.

use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use onednn::{
    Backend, Context, Convolution, DataType, Format, Layout, Linear, Matmul, Operator, Output,
    PackedWeights, Pass, Plan, Reorder, Tensor, TensorRef, bf16,
};
use onednn_test_support::contexts::{context, shared_context};
use onednn_test_support::cpu::{has_avx2, has_tuned_products};
use onednn_test_support::tensors::{values, zeros};

const CHANNELS: usize = 32;
const FLOATS: [DataType; 3] = [DataType::F32, DataType::Bf16, DataType::F16];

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
    PackedWeights::new(weights).unwrap()
}

fn auto() -> &'static Context {
    shared_context(Backend::Auto)
}

fn same_size() -> Convolution<'static> {
    Convolution::new().padding(&[1])
}

impl Product {
    /// So many rows, or an image of that width.
    fn input(self, len: usize) -> Tensor {
        match self {
            Self::Convolution | Self::ConvolutionBackward => {
                integers(&[1, CHANNELS, 3, len], 2).to_format(Format::ChannelsLast).unwrap()
            }
            _ => integers(&[len, CHANNELS], 2),
        }
    }

    fn operator(self, context: &Context) -> Box<dyn Operator + '_> {
        match self {
            Self::Matmul | Self::MatmulBackward => Box::new(Matmul::new().context(context)),
            Self::Linear | Self::LinearBackward => Box::new(Linear::new().context(context)),
            _ => Box::new(same_size().context(context)),
        }
    }

    fn run(self, input: &Tensor, w: TensorRef<'_>, context: &Context) -> Vec<f64> {
        let (x, mut result) = (input.view(), Tensor::zeros_like(input).unwrap());
        let (operator, y) = (self.operator(context), result.overwrite());
        match self {
            Self::Matmul | Self::Linear | Self::Convolution => {
                operator.run(Pass::Forward, &[x, w], &mut [y])
            }
            Self::MatmulBackward => {
                operator.run(Pass::Backward, &[x, w, x], &mut [y, Output::skip(w.dims())])
            }
            _ => operator.run(Pass::BackwardData, &[x, w], &mut [y]),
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

#[track_caller]
fn assert_one_copy(packed: &PackedWeights) {
    let view = packed.view();
    let plain = view.layout().len() * view.data_type().size();
    assert!((plain..=plain * 115 / 100).contains(&packed.size()), "{packed:?}: {}", packed.size());
}

#[test]
fn one_copy_serves_many_shapes_teams_and_passes() {
    for (plain, products) in families() {
        let packed = pack(&plain);
        for context in [1, 2, 5].map(|threads| context(Backend::Auto, threads)) {
            for len in [1, 2, 7, 65] {
                // A layout is converted for one call, and kept from the second on.
                for product in products.iter().chain(products.iter().flat_map(|it| [it; 3])) {
                    product.assert_agrees(len, [packed.view(), plain.view()], &context);
                    assert_one_copy(&packed);
                }
            }
        }
    }
}

/// Each group count wants a layout of its own, and some of those are mostly padding.
#[test]
fn one_copy_serves_any_groups() {
    let plain = integers(&[64, 16, 3, 3], 1);
    let packed = pack(&plain);
    for groups in [1, 2, 2, 4, 8, 8, 8, 16, 32, 1] {
        let x = integers(&[1, 16 * groups, 3, 4], 2);
        let [found, expected] = [packed.view(), plain.view()]
            .map(|w| values(&same_size().groups(groups).apply(&x, w).unwrap()));
        assert!(found == expected, "{groups} groups");
        assert_one_copy(&packed);
    }
}

#[test]
fn they_keep_their_own_type_whatever_that_of_x() {
    for dims in [&[200, 250][..], &[10, 96], &[1, 64], &[1_001, 33], &[60, 30, 3, 3]] {
        let w = integers(dims, 1);
        let run = |x: &Tensor, w: TensorRef<'_>| {
            let dims = [x.dims()[0], w.dims()[0], 3, 5];
            let mut y = zeros(&dims[..x.dims().len()]);
            match w.dims().len() {
                2 => Linear::new().forward(x, w, &mut y),
                _ => same_size().forward(x, w, &mut y),
            }
            .unwrap();
            values(&y)
        };
        for packed in FLOATS.map(|data_type| pack(&w.to_type(data_type).unwrap())) {
            for (x_type, rows) in FLOATS.into_iter().flat_map(|it| [(it, 1), (it, 70)]) {
                let x = integers(&[rows, dims[1], 3, 5][..dims.len()], 2);
                let found = run(&x.to_type(x_type).unwrap(), packed.view());
                assert!(found == run(&x, w.view()), "{packed:?} by {rows} of {x_type}");
                assert_one_copy(&packed);
            }
        }
    }
}

#[test]
fn one_or_two_rows_run_on_our_kernel_with_every_panel_and_extra() {
    let context = auto();
    for dims in [[256, 256], [96, 701], [160, 439], [80, 890], [1_001, 95]] {
        let (w, bias) = (integers(&dims, 1), integers(&dims[..1], 3));
        for (w_type, x_type) in FLOATS.into_iter().flat_map(|w| FLOATS.map(|x| (w, x))) {
            let packed = pack(&w.to_type(w_type).unwrap());
            for rows in [1, 2] {
                let (x, residual) = (integers(&[rows, dims[1]], 2), integers(&[rows, dims[0]], 4));
                let (narrow, mut y) =
                    (x.to_type(x_type).unwrap(), [residual.clone(), residual.clone()]);
                let linear = Linear::new().bias(&bias).residual(&residual).context(context);
                linear.forward(&x, &w, y[0].accumulate()).unwrap();
                linear.forward(&narrow, &packed, y[1].accumulate()).unwrap();
                assert!(values(&y[0]) == values(&y[1]), "{packed:?} by {rows} of {x_type}");

                let inputs = [narrow.view(), packed.view()];
                let plan = linear.plan(Pass::Forward, &inputs, &[y[1].accumulate()]);
                let is_ours = plan.unwrap().implementation().contains("native:matmul");
                assert!(is_ours, "{packed:?} by {rows} of {x_type}");
            }
        }
    }
}

fn plan_of_linear(pass: Pass, x: &Tensor, w: TensorRef<'_>, context: &Context) -> Plan {
    let mut y = Tensor::zeros(*x.layout(), x.data_type()).unwrap();
    Linear::new().context(context).plan(pass, &[x.view(), w], &[y.overwrite()]).unwrap()
}

#[test]
fn a_packed_matrix_is_not_converted_for_other_rows_or_threads() {
    for weights_type in FLOATS {
        let w = integers(&[192, 192], 1).to_type(weights_type).unwrap();
        let packed = Linear::new().pack(integers(&[1, 192], 2), &w).unwrap();
        for (rows, threads) in [(1, 1), (1, 2), (5, 2), (512, 7)] {
            let x = integers(&[rows, 192], 2);
            let context = context(Backend::Auto, threads);
            let plan = plan_of_linear(Pass::Forward, &x, packed.view(), &context);
            let is_widened = weights_type != DataType::F32 && !widens_weights_itself();
            let expected = match is_widened {
                true => w.layout().len() * size_of::<f32>()..=usize::MAX,
                false => 0..=0,
            };
            assert!(expected.contains(&plan.copied_size()), "{rows} by {weights_type}: {plan:?}");
        }
    }
}

#[test]
fn a_matrix_that_panels_would_pad_much_runs_as_the_plain_one() {
    let context = auto();
    for (dims, data_type) in
        [([10, 512], DataType::F32), ([100, 100], DataType::F32), ([512, 80], DataType::Bf16)]
    {
        let [w, x] =
            [dims, [64, dims[1]]].map(|dims| integers(&dims, 1).to_type(data_type).unwrap());
        let mut y = integers(&[64, dims[0]], 2).to_type(data_type).unwrap();
        let [found, plain] = [pack(&w).view(), w.view()].map(|w| {
            let linear = Linear::new().context(context);
            linear.plan(Pass::Forward, &[x.view(), w], &[y.overwrite()]).unwrap().copied_size()
        });
        assert!(found <= plain, "{dims:?} of {data_type}: {found} bytes, and {plain} if plain");
    }
}

#[test]
fn a_call_on_no_rows_leaves_their_layout_alone() {
    let (w, x) = (integers(&[62, 64], 1), integers(&[1, 64], 2));
    let packed = Linear::new().pack(&x, &w).unwrap();
    // The padding tells the layouts apart.
    let size = packed.size();
    assert!(size > 62 * 64 * 4);
    for _ in 0..3 {
        Linear::new().apply(integers(&[0, 64], 2), &packed).unwrap();
        assert_eq!(packed.size(), size);
    }
}

/// Our kernel does, and from AVX2 on so does a recent oneDNN.
fn widens_weights_itself() -> bool {
    !has_tuned_products() || (has_avx2() && onednn_sys::Build::loaded().version() >= [3, 14, 0])
}

#[test]
fn a_plan_reports_weights_that_have_another_layout() {
    let (plain, context) = (integers(&[CHANNELS, CHANNELS], 1), auto());
    let (packed, x) = (pack(&plain), Product::Linear.input(8));
    let copied = || {
        [Pass::Forward, Pass::BackwardData]
            .map(|pass| plan_of_linear(pass, &x, packed.view(), context).copied_size())
    };
    let size = packed.size();
    assert_eq!(copied(), [0, size]);
    for product in [Product::LinearBackward, Product::Linear].repeat(2) {
        product.run(&x, packed.view(), context);
    }
    assert_eq!(copied(), [0, size]);
    for product in [Product::LinearBackward; 2] {
        product.run(&x, packed.view(), context);
    }
    assert_eq!(copied(), [size, 0]);
}

#[test]
fn their_elements_can_be_read_bit_for_bit_after_packing() {
    let bits = Vec::from_iter((0..250 * 264).map(|index: u32| (index % 65_536) as u16));
    let elements = Vec::from_iter(bits.iter().map(|&bits| bf16::from_bits(bits)));
    let w = TensorRef::new(&elements, &[264, 250]).unwrap();
    for x_type in [DataType::F32, DataType::Bf16] {
        let x = integers(&[4, 250], 2).to_type(x_type).unwrap();
        let packed = || Linear::new().pack(&x, w).unwrap();
        let to_bits = |found: &[bf16]| Vec::from_iter(found.iter().map(|it| it.to_bits()));
        assert!(to_bits(packed().view().as_slice().unwrap()) == bits);
        assert!(
            to_bits(&packed().view().narrow(0, 1, 1).unwrap().to_vec().unwrap()) == bits[250..500]
        );
        assert_eq!(packed().view().to_string(), w.to_string());
        let array = |view| ndarray::ArrayView2::<bf16>::try_from(view).unwrap()[[7, 9]].to_bits();
        let kept = packed();
        assert_eq!(array(kept.view()), array(w));

        // Another operator reads them with no copy that stays.
        let other = packed();
        let copy = Reorder::new().apply(&other, *w.layout(), DataType::Bf16).unwrap();
        assert!(to_bits(copy.as_slice().unwrap()) == bits);
        assert_one_copy(&other);
    }
}

#[test]
fn they_outlive_and_ignore_changes_of_their_source() {
    for (mut source, products) in families() {
        let (packed, original) = (pack(&source), source.to_format(Format::Plain).unwrap());
        source.as_mut_slice::<f32>().unwrap().fill(f32::NAN);
        drop(source);
        for product in products {
            product.assert_agrees(8, [packed.view(), original.view()], auto());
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
            let packed = pack(&Reorder::new().apply(&plain, layout, data_type).unwrap());
            assert_eq!(packed.view().data_type(), data_type);
            for product in products {
                product.assert_agrees(8, [packed.view(), plain.view()], auto());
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
                    let (product, context) = (products[index % products.len()], auto());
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
    let context = auto();
    for (plain, products) in families() {
        let (product, other) = (products[0], integers(plain.dims(), 3));
        let (packed, other_packed, x) = (pack(&plain), pack(&other), product.input(8));
        let plan = |w| -> Plan {
            let (inputs, mut y) = ([x.view(), w], Tensor::zeros_like(&x).unwrap());
            product.operator(context).plan(Pass::Forward, &inputs, &[y.overwrite()]).unwrap()
        };
        for plan in [plan(packed.view()), plan(plain.view())] {
            for (w, source) in
                [(packed.view(), &plain), (other_packed.view(), &other), (plain.view(), &plain)]
            {
                let mut y = Tensor::zeros_like(&x).unwrap();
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
            product.assert_agrees(8, pair, auto());
        }
    }
    let reshaped = views.map(|w| w.reshape(&[CHANNELS, 2 * CHANNELS]).unwrap());
    let permuted = views.map(|w| w.permute(&[1, 0]).unwrap());
    let x = integers(&[8, CHANNELS], 2);
    for pair in [reshaped, permuted] {
        let [found, expected] = pair.map(|w| values(&Matmul::new().apply(&x, w).unwrap()));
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
        let [found, expected] =
            [pack(&b).view(), b.view()].map(|b| values(&Matmul::new().apply(&a, b).unwrap()));
        assert_eq!(found, expected, "{a:?} by {b:?}");
    }
}
