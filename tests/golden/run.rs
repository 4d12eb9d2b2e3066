//! Runs a case's operator, forward and backward.

use onednn::{
    Activation, Arithmetic, Concat, Context, CrossEntropy, DataType, Prelu, Result, Softmax, Split,
    Sum, Tensor,
};
use onednn_catalog::Function;

use crate::case::{Array, Arrays, Case};

/// The name of an activation's dx when it comes from y rather than x.
pub const DX_FROM_Y: &str = "dx_from_y";

/// No case has this result, so an element that is not written shows.
const STALE: f64 = 77.0;

/// The results, by their names in the data files.
pub fn run(case: &Case, data_type: DataType, context: &Context) -> Result<Arrays> {
    let input = |name: &str| case.inputs[name].to_tensor(data_type);
    let family = |prefix: &str| -> Vec<_> {
        let names = case.inputs.keys().filter(|name| name.starts_with(prefix));
        names.map(|name| input(name)).collect()
    };
    let (xs, dys) = (family("x"), family("dy"));
    let [mut dxs, mut ys] = [&xs, &dys].map(|models| -> Vec<_> {
        models.iter().map(|model| stale(model.dims(), data_type)).collect()
    });
    let [xs, dys] = [&xs, &dys].map(|all| -> Vec<_> { all.iter().map(Tensor::view).collect() });
    let (x, dy) = (&xs[0], &dys[0]);
    let axis = case.parameters.get("axis").map_or(0, |&axis| axis as isize);
    // A y in 16 bits would put its own rounding into the gradient, and hide that of the operator.
    let mut wide_y =
        stale(dy.dims(), if data_type.size() == 2 { DataType::F32 } else { data_type });
    let mut others = Vec::new();

    match case.operator {
        "softmax" | "log_softmax" => {
            let new = if case.operator == "softmax" { Softmax::new } else { Softmax::log };
            let softmax = new(axis).temperature(case.parameters["temperature"]).context(context);
            let mask = case.inputs.get("mask").map(|mask| mask.map_to_tensor(|keep| keep != 0.0));
            let lengths = case.inputs.get("lengths").map(|all| all.map_to_tensor(|len| len as i32));
            let [mask, lengths] = [&mask, &lengths].map(|limit| limit.as_ref().map(Tensor::view));
            let softmax = mask.iter().fold(softmax, Softmax::mask);
            let softmax = lengths.iter().fold(softmax, Softmax::lengths);
            let floats = ["bias", "temperatures"]
                .map(|name| case.inputs.contains_key(name).then(|| input(name)));
            let [bias, temperatures] = floats.each_ref().map(|own| own.as_ref().map(Tensor::view));
            let softmax = temperatures
                .iter()
                .fold(bias.iter().fold(softmax, Softmax::bias), Softmax::temperatures);
            let softmax = case
                .parameters
                .get("causal")
                .map_or(softmax, |&offset| softmax.causal(offset as usize));
            softmax.forward(x, &mut ys[0])?;
            softmax.forward(x, &mut wide_y)?;
            softmax.backward_from_output(&wide_y.view(), dy, &mut dxs[0])?;
        }
        "cross_entropy" => {
            let setting = |name| case.parameters[name];
            let mean = CrossEntropy::new(axis).context(context).smoothing(setting("smoothing"));
            let loss = [mean.per_lane(), mean, mean.sum()][setting("reduction") as usize]
                .ignoring(setting("ignored") as i64);
            let labels = case.inputs["labels"].map_to_tensor(|label| label as i64);
            loss.forward(x, &labels.view(), &mut ys[0])?;
            loss.backward(x, &labels.view(), dy, &mut dxs[0])?;
        }
        name if arithmetic(name).is_some() => {
            let (operator, [da, db]) =
                (arithmetic(name).unwrap().context(context), dxs.first_chunk_mut().unwrap());
            operator.forward(x, &xs[1], &mut ys[0])?;
            operator.backward(x, &xs[1], dy, da, db)?;
        }
        "prelu" => {
            let (prelu, slope) = (Prelu::new().context(context), input("slope"));
            let mut d_slope = stale(slope.dims(), data_type);
            prelu.forward(x, &slope.view(), &mut ys[0])?;
            prelu.backward(x, &slope.view(), dy, &mut dxs[0], &mut d_slope)?;
            others.push(("dslope".into(), d_slope));
        }
        "concat" | "stack" => {
            let new = if case.operator == "concat" { Concat::new } else { Concat::stack };
            new(axis).context(context).forward(&xs, &mut ys[0])?;
            new(axis).context(context).backward(dy, &mut dxs)?;
        }
        "split" => {
            Split::new(axis).context(context).forward(x, &mut ys)?;
            Split::new(axis).context(context).backward(&dys, &mut dxs[0])?;
        }
        "sum" => {
            Sum::new().context(context).forward(&xs, &mut ys[0])?;
            Sum::new().context(context).backward(dy, &mut dxs)?;
        }
        _ => {
            let activation = activation(case.operator, case).context(context);
            activation.forward(x, &mut ys[0])?;
            activation.backward(x, dy, &mut dxs[0])?;
            if output_gives_gradient(case) {
                let mut dx = stale(x.dims(), data_type);
                activation.forward(x, &mut wide_y)?;
                activation.backward_from_output(&wide_y.view(), dy, &mut dx)?;
                others.push((DX_FROM_Y.into(), dx));
            }
        }
    }
    let all = named("y", ys).chain(named("dx", dxs)).chain(others);
    Ok(all.map(|(name, tensor)| (name, Array::from_tensor(&tensor))).collect())
}

pub fn arithmetic<'a>(name: &str) -> Option<Arithmetic<'a>> {
    let is_named = |function: &Function| format!("{function:?}").eq_ignore_ascii_case(name);
    Function::ALL.into_iter().find(is_named).map(Function::operator)
}

pub fn activation(name: &str, case: &Case) -> Activation {
    match name {
        "relu" => Activation::Relu,
        "leaky_relu" => Activation::LeakyRelu(case.parameters["a"]),
        "elu" => Activation::Elu(case.parameters["a"]),
        "selu" => Activation::Selu,
        "gelu" => Activation::Gelu,
        "gelu_tanh" => Activation::GeluTanh,
        "sigmoid" => Activation::Sigmoid,
        "log_sigmoid" => Activation::LogSigmoid,
        "tanh" => Activation::Tanh,
        "softplus" => Activation::Softplus,
        "mish" => Activation::Mish,
        "silu" => Activation::Silu,
        other => panic!("no operator is called {other}"),
    }
}

fn output_gives_gradient(case: &Case) -> bool {
    matches!(case.operator, "relu" | "sigmoid" | "tanh")
        || case.parameters.get("a").is_some_and(|&a| a >= 0.0)
}

pub fn stale(dims: &[usize], data_type: DataType) -> Tensor {
    let values = vec![STALE; dims.iter().product()];
    Array { dims: dims.to_vec(), values }.to_tensor(data_type)
}

/// Names one tensor `y`, and several `y0`, `y1` and so on.
fn named(prefix: &str, tensors: Vec<Tensor>) -> impl Iterator<Item = (String, Tensor)> {
    let is_single = tensors.len() == 1;
    let name = move |index| {
        if is_single { prefix.into() } else { format!("{prefix}{index}") }
    };
    (0..).map(name).zip(tensors)
}
