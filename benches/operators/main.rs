//! Each operator beside a raw `dnnl_primitive_execute` of a ready primitive.
//!
//! Criterion times one contender after another, and a shared machine drifts meanwhile. So each
//! group ends with the ratios from many short rounds taken in turns.

mod raw;

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use onednn::{
    Activation, Backend, Concat, Context, Output, Pass, Plan, Result, Softmax, TensorMut, TensorRef,
};
use raw::{Matrix, Raw};

const SHAPES: [[usize; 2]; 2] = [[1, 10], [128, 1000]];

static CONTEXTS: LazyLock<[Context; 2]> = LazyLock::new(|| {
    [Backend::OneDnn, Backend::Auto]
        .map(|backend| Context::builder().backend(backend).build().unwrap())
});

/// Random values that are never freed, since raw primitives keep their address.
fn values(dims: [usize; 2]) -> &'static mut [f32] {
    (0..dims[0] * dims[1]).map(|_| fastrand::f32() - 0.5).collect::<Vec<_>>().leak()
}

fn input(dims: [usize; 2]) -> TensorRef<'static> {
    TensorRef::new(values(dims), &dims).unwrap()
}

fn output(dims: [usize; 2]) -> TensorMut<'static> {
    TensorMut::new(values(dims), &dims).unwrap()
}

fn matrix(tensor: TensorRef<'_>) -> Matrix {
    Matrix {
        data: tensor.as_ptr(),
        dims: tensor.dims().try_into().unwrap(),
        row_stride: tensor.layout().strides()[0],
    }
}

/// Times the raw primitives, and on each backend a plan and a cached call.
fn compare<const N: usize>(
    criterion: &mut Criterion,
    name: &str,
    raw: &[Raw],
    (inputs, mut outputs): (&[TensorRef<'_>], [TensorMut<'_>; N]),
    plan: impl Fn(&Context, &[Output<'_>]) -> Result<Plan>,
    call: impl Fn(&Context, &mut [TensorMut<'_>; N]) -> Result<()>,
) {
    let plans = CONTEXTS
        .each_ref()
        .map(|context| plan(context, &outputs.each_mut().map(TensorMut::overwrite)).unwrap());
    let labels = ["raw", "onednn/plan", "onednn/cached", "auto/plan", "auto/cached"];
    let mut time = |contender: usize, calls: u64| {
        let start = Instant::now();
        match contender {
            0 => (0..calls).for_each(|_| raw.iter().for_each(Raw::execute)),
            1 | 3 => {
                let mut outputs = outputs.each_mut().map(TensorMut::overwrite);
                (0..calls).for_each(|_| {
                    plans[contender / 2].run(black_box(inputs), &mut outputs).unwrap()
                });
            }
            _ => (0..calls)
                .for_each(|_| call(&CONTEXTS[contender / 2 - 1], black_box(&mut outputs)).unwrap()),
        }
        start.elapsed()
    };

    let mut was_selected = false;
    let mut group = criterion.benchmark_group(name);
    for (contender, label) in labels.iter().enumerate() {
        group.bench_function(*label, |bencher| {
            was_selected = true;
            bencher.iter_custom(|calls| time(contender, calls));
        });
    }
    group.finish();
    if was_selected && std::env::args().any(|argument| argument == "--bench") {
        println!("{name} in turns, as a multiple of the time of raw {}:", raw[0].implementation);
        for (contender, ratio) in (1..).zip(ratios_in_turns(labels.len(), time)) {
            println!(
                "  {:14} {ratio:7.3}  {}",
                labels[contender],
                plans[(contender - 1) / 2].implementation()
            );
        }
    }
}

/// The median ratio of each later contender's time to the first one's.
fn ratios_in_turns(contenders: usize, mut time: impl FnMut(usize, u64) -> Duration) -> Vec<f64> {
    const ROUNDS: usize = 201;
    const TURN: Duration = Duration::from_millis(1);
    let calls: Vec<_> = (0..contenders)
        .map(|contender| (10.0 * TURN.div_duration_f64(time(contender, 10))).ceil())
        .collect();
    let mut round = |_| {
        Vec::from_iter((0..contenders).map(|contender| {
            time(contender, calls[contender] as u64).as_secs_f64() / calls[contender]
        }))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(&mut round).collect();
    let median = |contender: usize| {
        let mut ratios: Vec<_> = rounds.iter().map(|times| times[contender] / times[0]).collect();
        *ratios.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    };
    (1..contenders).map(median).collect()
}

fn operators(criterion: &mut Criterion) {
    for dims in SHAPES {
        let name =
            |operator: &str, pass: &str| format!("{operator}/{pass}/{}x{}", dims[0], dims[1]);
        let (x, dy) = (input(dims), input(dims));

        for (operator, is_log, softmax) in
            [("softmax", false, Softmax::new(1)), ("log_softmax", true, Softmax::log(1))]
        {
            let y = output(dims);
            let raw = [Raw::softmax(is_log, matrix(x), None, matrix(y.view()))];
            let plan = |context: &Context, y: &[Output<'_>]| {
                softmax.context(context).plan(Pass::Forward, &[x], y)
            };
            compare(
                criterion,
                &name(operator, "forward"),
                &raw,
                (&[x], [y]),
                plan,
                |context, [y]| softmax.context(context).forward(&x, y),
            );

            let (y, dx) = (Box::leak(Box::new(softmax.apply(&x).unwrap())).view(), output(dims));
            let raw = [Raw::softmax(is_log, matrix(y), Some(matrix(dy)), matrix(dx.view()))];
            let plan = |context: &Context, dx: &[Output<'_>]| {
                softmax.context(context).plan(Pass::BackwardFromOutput, &[y, dy], dx)
            };
            compare(
                criterion,
                &name(operator, "backward"),
                &raw,
                (&[y, dy], [dx]),
                plan,
                |context, [dx]| softmax.context(context).backward_from_output(&y, &dy, dx),
            );
        }

        for (operator, slope, relu) in
            [("relu", 0.0, Activation::Relu), ("leaky_relu", 0.25, Activation::LeakyRelu(0.25))]
        {
            let (y, dx) = (output(dims), output(dims));
            let raw = [Raw::relu(slope, matrix(x), None, matrix(y.view()))];
            let plan = |context: &Context, y: &[Output<'_>]| {
                relu.context(context).plan(Pass::Forward, &[x], y)
            };
            compare(
                criterion,
                &name(operator, "forward"),
                &raw,
                (&[x], [y]),
                plan,
                |context, [y]| relu.context(context).forward(&x, y),
            );

            let raw = [Raw::relu(slope, matrix(x), Some(matrix(dy)), matrix(dx.view()))];
            let plan = |context: &Context, dx: &[Output<'_>]| {
                relu.context(context).plan(Pass::Backward, &[x, dy], dx)
            };
            compare(
                criterion,
                &name(operator, "backward"),
                &raw,
                (&[x, dy], [dx]),
                plan,
                |context, [dx]| relu.context(context).backward(&x, &dy, dx),
            );
        }

        let (concat, half) = (Concat::new(1), [dims[0], dims[1] / 2]);
        let (parts, joined) = ([input(half), input(half)], output(dims));
        let raw = [Raw::concat(parts.map(matrix), matrix(joined.view()))];
        let plan = |context: &Context, joined: &[Output<'_>]| {
            concat.context(context).plan(Pass::Forward, &parts, joined)
        };
        compare(
            criterion,
            &name("concat", "forward"),
            &raw,
            (&parts, [joined]),
            plan,
            |context, [joined]| concat.context(context).forward(&parts, joined),
        );

        let d_parts = [output(half), output(half)];
        let raw = [0, 1].map(|part| {
            Raw::reorder(
                matrix(dy.narrow(1, part * half[1], half[1]).unwrap()),
                matrix(d_parts[part].view()),
            )
        });
        let plan = |context: &Context, d_parts: &[Output<'_>]| {
            concat.context(context).plan(Pass::Backward, &[dy], d_parts)
        };
        compare(
            criterion,
            &name("concat", "backward"),
            &raw,
            (&[dy], d_parts),
            plan,
            |context, d_parts| concat.context(context).backward(&dy, d_parts),
        );
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(600)).sample_size(20);
    targets = operators
}
criterion_main!(benches);
