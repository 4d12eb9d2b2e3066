//! Each operator beside a raw `dnnl_primitive_execute` of a ready primitive.
//!
//! `cargo bench --bench operators [-- TEXT]` runs the cases whose name holds the text.

mod raw;

use std::env;
use std::hint::black_box;
use std::time::Duration;

use onednn::Pass::{Backward, BackwardFromOutput, Forward};
use onednn::{
    Activation, Backend, Concat, Context, Operator, Pass, Result, Softmax, TensorMut, TensorRef,
};
use onednn_timing::rounds::Rounds;
use raw::Raw;

const ROUNDS: Rounds = Rounds::exactly(201);
const TURN: Duration = Duration::from_millis(1);
const CONTENDERS: [&str; 5] = ["raw", "onednn/plan", "onednn/cached", "auto/plan", "auto/cached"];

fn main() -> Result<()> {
    let context = |backend| Context::builder().backend(backend).build();
    let contexts = [&context(Backend::OneDnn)?, &context(Backend::Auto)?];
    for dims in [[1, 10], [128, 1000]] {
        let (x, dy) = (&input(dims)?, &input(dims)?);
        let case = |name, pass, inputs: &[&TensorRef<'static>]| {
            Case::new(name, dims, pass, inputs, &[dims])
        };

        for (name, is_log) in [("softmax", false), ("log_softmax", true)] {
            let softmax = if is_log { Softmax::log(1) } else { Softmax::new(1) };
            let softmaxes = contexts.map(|context| softmax.context(context));
            let y = &Box::leak(Box::new(softmax.apply(x)?)).view();
            let raw = |case: &Case| vec![Raw::softmax(is_log, &case.tensors())];
            case(name, Forward, &[x])?.time(raw, softmaxes, |op, y| op.forward(x, &mut y[0]))?;
            case(name, BackwardFromOutput, &[y, dy])?
                .time(raw, softmaxes, |op, dx| op.backward_from_output(y, dy, &mut dx[0]))?;
        }

        for (name, slope) in [("relu", 0.0), ("leaky_relu", 0.25)] {
            let relu = if slope == 0.0 { Activation::Relu } else { Activation::LeakyRelu(slope) };
            let relus = contexts.map(|context| relu.context(context));
            let raw = |case: &Case| vec![Raw::relu(slope as f32, &case.tensors())];
            case(name, Forward, &[x])?.time(raw, relus, |op, y| op.forward(x, &mut y[0]))?;
            case(name, Backward, &[x, dy])?
                .time(raw, relus, |op, dx| op.backward(x, dy, &mut dx[0]))?;
        }

        let concats = contexts.map(|context| Concat::new(1).context(context));
        let half = [dims[0], dims[1] / 2];
        let parts = [input(half)?, input(half)?];
        let raw = |case: &Case| vec![Raw::concat(&case.tensors())];
        case("concat", Forward, &parts.each_ref())?
            .time(raw, concats, |op, joined| op.forward(&parts, &mut joined[0]))?;
        let halves = [dy.narrow(1, 0, half[1])?, dy.narrow(1, half[1], half[1])?];
        let raw =
            |case: &Case| [0, 1].map(|i| Raw::reorder(halves[i], case.outputs[i].view())).into();
        Case::new("concat", dims, Backward, &[dy], &[half, half])?.time(
            raw,
            concats,
            |op, d_parts| op.backward(dy, d_parts),
        )?;
    }
    Ok(())
}

/// Random values that are never freed, since raw primitives keep their address.
fn values(dims: [usize; 2]) -> &'static mut [f32] {
    (0..dims[0] * dims[1]).map(|_| fastrand::f32() - 0.5).collect::<Vec<_>>().leak()
}

fn input(dims: [usize; 2]) -> Result<TensorRef<'static>> {
    TensorRef::new(values(dims), &dims)
}

struct Case {
    name: String,
    pass: Pass,
    inputs: Vec<TensorRef<'static>>,
    outputs: Vec<TensorMut<'static>>,
}

impl Case {
    fn new(
        operator: &str,
        [rows, columns]: [usize; 2],
        pass: Pass,
        inputs: &[&TensorRef<'static>],
        outputs: &[[usize; 2]],
    ) -> Result<Self> {
        let direction = if pass == Forward { "forward" } else { "backward" };
        let name = format!("{operator}/{direction}/{rows}x{columns}");
        let inputs = inputs.iter().map(|&&input| input).collect();
        let outputs = outputs.iter().map(|dims| TensorMut::new(values(*dims), dims));
        Ok(Self { name, pass, inputs, outputs: outputs.collect::<Result<_>>()? })
    }

    /// The inputs, and then the outputs.
    fn tensors(&self) -> Vec<TensorRef<'_>> {
        self.inputs.iter().copied().chain(self.outputs.iter().map(TensorMut::view)).collect()
    }

    /// Times the raw primitives, and on each backend a plan and a cached call of the `method`.
    fn time<O: Operator>(
        mut self,
        raw: impl Fn(&Self) -> Vec<Raw>,
        operators: [O; 2],
        method: impl Fn(&O, &mut [TensorMut<'static>]) -> Result<()>,
    ) -> Result<()> {
        let filter = env::args().skip(1).find(|argument| !argument.starts_with('-'));
        if filter.is_some_and(|text| !self.name.contains(&text)) {
            return Ok(());
        }
        let raw = raw(&self);
        let outputs = Vec::from_iter(self.outputs.iter_mut().map(TensorMut::overwrite));
        let plan = |operator: &O| operator.plan(self.pass, &self.inputs, &outputs);
        let plans = [plan(&operators[0])?, plan(&operators[1])?];
        drop(outputs);

        let backend = |contender: usize| (contender - 1) / 2;
        let times: [_; CONTENDERS.len()] =
            ROUNDS.time(TURN, |contender, turn| match contender {
                0 => turn.time(|| {
                    raw.iter().for_each(Raw::execute);
                    Ok(())
                }),
                1 | 3 => {
                    let mut outputs =
                        Vec::from_iter(self.outputs.iter_mut().map(TensorMut::overwrite));
                    turn.time(|| {
                        plans[backend(contender)].run(black_box(&self.inputs), &mut outputs)
                    })
                }
                _ => turn
                    .time(|| method(&operators[backend(contender)], black_box(&mut self.outputs))),
            })?;

        let (name, code, nanoseconds) =
            (self.name, &raw[0].implementation, times[0].seconds() * 1e9);
        println!("{name} in turns, as a multiple of the time of raw {code} ({nanoseconds:.0} ns):");
        for (contender, label) in CONTENDERS.iter().enumerate().skip(1) {
            let code = plans[backend(contender)].implementation();
            println!("  {label:14} {:7.3}  {code}", times[contender].over(&times[0]));
        }
        Ok(())
    }
}
