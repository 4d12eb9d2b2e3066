//! Runs a layer's case through each of the layer's methods.

use std::collections::BTreeMap;

use onednn::{
    BatchNorm, Convolution, DataType, LayerNorm, Linear, Matmul, Output, Pooling, PoolingIndices,
    Reduce, Result, RmsNorm, Tensor, TensorRef,
};

use crate::case::{Array, Case};
use crate::run::{activation, stale};

/// The results, by their names in the data file. y comes once from each method that gives it.
pub fn run(case: &Case, data_type: DataType) -> Result<Vec<(String, Array)>> {
    let inputs = case.inputs.iter().map(|(name, array)| (&**name, array.to_tensor(data_type)));
    let given = Given { case, data_type, tensors: inputs.collect() };
    let mut found = Found { case, data_type, results: Vec::new() };
    match given.layer_name() {
        "matmul" => matmul(&given, &mut found),
        "linear" => linear(&given, &mut found),
        "convolution" => convolution(&given, &mut found),
        "max_pool" => pooling(Pooling::max, Pooling::global_max(), &given, &mut found),
        "average_pool" => pooling(Pooling::average, Pooling::global_average(), &given, &mut found),
        "batch_norm" => batch_norm(&given, &mut found),
        "frozen_batch_norm" => frozen_batch_norm(&given, &mut found),
        "layer_norm" => layer_norm(&given, &mut found),
        "rms_norm" => rms_norm(&given, &mut found),
        "reduce_sum" => reduce(Reduce::sum, &given, &mut found),
        "reduce_mean" => reduce(Reduce::mean, &given, &mut found),
        "reduce_max" => reduce(Reduce::max, &given, &mut found),
        "reduce_min" => reduce(Reduce::min, &given, &mut found),
        other => panic!("no layer is called {other}"),
    }?;
    Ok(found.results)
}

struct Given<'a> {
    case: &'a Case,
    data_type: DataType,
    tensors: BTreeMap<&'a str, Tensor>,
}

impl Given<'_> {
    fn layer_name(&self) -> &str {
        self.case.operator.split('+').next().unwrap()
    }

    fn optional(&self, name: &str) -> Option<TensorRef<'_>> {
        self.tensors.get(name).map(Tensor::view)
    }

    fn views<const N: usize>(&self, names: [&str; N]) -> [TensorRef<'_>; N] {
        names.map(|name| self.tensors[name].view())
    }

    /// A copy of x, for a pass in place.
    fn own_x(&self) -> Tensor {
        self.case.inputs["x"].to_tensor(self.data_type)
    }

    fn list(&self, name: &str) -> Option<Vec<usize>> {
        Some(self.case.inputs.get(name)?.values.iter().map(|&value| value as usize).collect())
    }

    fn count(&self, name: &str) -> Option<usize> {
        self.case.parameters.get(name).map(|&count| count as usize)
    }
}

struct Found<'a> {
    case: &'a Case,
    data_type: DataType,
    results: Vec<(String, Array)>,
}

impl Found<'_> {
    fn keep(&mut self, name: &str, tensor: &Tensor) {
        self.results.push((name.into(), Array::from_tensor(tensor)));
    }

    /// Gives `pass` an output for each name, and skips those of which the case has no result.
    fn write<const N: usize>(
        &mut self,
        names: [&str; N],
        pass: impl FnOnce([Output<'_>; N]) -> Result<()>,
    ) -> Result<[Option<Tensor>; N]> {
        let mut tensors = names.map(|name| {
            // Statistics in 16 bits would put their own rounding into the gradient.
            let is_statistic = matches!(name, "mean" | "variance" | "mean_square");
            let data_type = if is_statistic { DataType::F32 } else { self.data_type };
            self.case.results.get(name).map(|golden| stale(&golden.dims, data_type))
        });
        let outputs = tensors.each_mut().map(|tensor| tensor.as_mut().map(Tensor::overwrite));
        pass(outputs.map(|output| output.unwrap_or(Output::skip(&[]))))?;
        for (name, tensor) in names.iter().zip(&tensors) {
            let Some(tensor) = tensor else { continue };
            // The comparison is in the type of the case.
            self.keep(name, &Array::from_tensor(tensor).to_tensor(self.data_type));
        }
        Ok(tensors)
    }
}

/// Calls each setter for which the case has a value, of the kind that follows the colon.
macro_rules! configured {
    ($layer:expr, $given:ident, $($setter:ident: $kind:ident),*) => {{
        let layer = $layer;
        $(let layer = configured!(@$kind layer, $given, $setter);)*
        layer
    }};
    (@tensor $layer:ident, $given:ident, $setter:ident) => {
        $given.optional(stringify!($setter)).map_or($layer, |tensor| $layer.$setter(&tensor))
    };
    (@list $layer:ident, $given:ident, $setter:ident) => {
        $given.list(stringify!($setter)).map_or($layer, |list| $layer.$setter(&list))
    };
    (@count $layer:ident, $given:ident, $setter:ident) => {
        $given.count(stringify!($setter)).map_or($layer, |count| $layer.$setter(count))
    };
    (@flag $layer:ident, $given:ident, $setter:ident) => {
        $given.count(stringify!($setter)).map_or($layer, |_| $layer.$setter())
    };
}

/// `Linear` and `Convolution` have the same methods, but no trait.
macro_rules! fused_passes {
    ($layer:expr, $given:ident, $found:ident) => {{
        let mut layer = configured!($layer, $given, bias: tensor, residual: tensor);
        if let Some((_, name)) = $given.case.operator.split_once('+') {
            layer = layer.activation(activation(name, $given.case));
        }
        let [x, w] = $given.views(["x", "w"]);
        $found.keep("y", &layer.apply(&x, w)?);
        $found.write(["y"], |[y]| layer.forward(&x, w, y))?;
        if let Some(dy) = $given.optional("dy") {
            $found.write(["dx"], |[dx]| layer.backward_data(&dy, w, dx))?;
            $found.write(["dw", "dbias"], |[dw, db]| layer.backward_weights(&x, &dy, dw, db))?;
        }
        Ok(())
    }};
}

/// Likewise for the training of `BatchNorm` and `LayerNorm`.
macro_rules! training_passes {
    ($norm:ident, $given:ident, $found:ident) => {{
        let [x, dy] = $given.views(["x", "dy"]);
        let [_, mean, variance] = $found
            .write(["y", "mean", "variance"], |[y, mean, variance]| {
                $norm.forward_training(&x, y, mean, variance)
            })?
            .map(Option::unwrap);
        $found.write(["dx", "dscale", "dshift"], |[dx, d_scale, d_shift]| {
            $norm.backward(&x, &mean.view(), &variance.view(), &dy, dx, d_scale, d_shift)
        })?;
        Ok(())
    }};
}

/// Likewise for the inference of all norms.
macro_rules! inference_passes {
    ($norm:ident, $given:ident, $found:ident $(, $statistic:expr)*) => {
        let mut x = $given.own_x();
        $found.keep("y", &$norm.apply(&x.view() $(, $statistic)*)?);
        $found.write(["y"], |[y]| $norm.forward(&x.view(), $($statistic,)* y))?;
        $norm.forward_in_place(&mut x.view_mut() $(, $statistic)*)?;
        $found.keep("y", &x);
    };
}

fn matmul(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let (matmul, [x, w, dy]) = (Matmul::new(), given.views(["x", "w", "dy"]));
    found.keep("y", &matmul.apply(&x, w)?);
    found.write(["y"], |[y]| matmul.forward(&x, w, y))?;
    found.write(["dx", "dw"], |[dx, dw]| matmul.backward(&x, w, &dy, dx, dw))?;
    Ok(())
}

fn linear(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    fused_passes!(Linear::new(), given, found)
}

fn convolution(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let layer = configured!(
        Convolution::new(), given,
        stride: list, padding: list, end_padding: list, dilation: list, groups: count
    );
    fused_passes!(layer, given, found)
}

fn pooling(
    new: fn(&[usize]) -> Pooling<'static>,
    global: Pooling<'static>,
    given: &Given<'_>,
    found: &mut Found<'_>,
) -> Result<()> {
    let pool = configured!(
        given.list("kernel").map_or(global, |kernel| new(&kernel)), given,
        stride: list, padding: list, dilation: list, ceil_mode: flag, exclude_padding: flag
    );
    let ([x], mut indices) = (given.views(["x"]), PoolingIndices::new());
    found.keep("y", &pool.apply(&x)?);
    found.write(["y"], |[y]| pool.forward(&x, y))?;
    found.write(["y"], |[y]| pool.forward_training(&x, y, &mut indices))?;
    if let Some(dy) = given.optional("dy") {
        found.write(["dx"], |[dx]| pool.backward(&indices, &dy, dx))?;
    }
    Ok(())
}

fn batch_norm(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let norm = BatchNorm::new(given.case.parameters["epsilon"]);
    let norm = configured!(norm, given, scale: tensor, shift: tensor);
    training_passes!(norm, given, found)
}

fn frozen_batch_norm(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let norm = BatchNorm::new(given.case.parameters["epsilon"]).frozen();
    let norm = configured!(norm, given, scale: tensor, shift: tensor);
    let [x, mean, variance, dy] = given.views(["x", "mean", "variance", "dy"]);
    inference_passes!(norm, given, found, &mean, &variance);
    found.write(["dx", "dscale", "dshift"], |[dx, d_scale, d_shift]| {
        norm.backward(&x, &mean, &variance, &dy, dx, d_scale, d_shift)
    })?;
    Ok(())
}

fn layer_norm(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let norm = LayerNorm::new(given.case.parameters["epsilon"]);
    let norm = configured!(norm, given, scale: tensor, shift: tensor, last_axes: count);
    inference_passes!(norm, given, found);
    training_passes!(norm, given, found)
}

fn rms_norm(given: &Given<'_>, found: &mut Found<'_>) -> Result<()> {
    let norm = RmsNorm::new(given.case.parameters["epsilon"]);
    let norm = configured!(norm, given, scale: tensor, last_axes: count);
    inference_passes!(norm, given, found);
    let [x, dy] = given.views(["x", "dy"]);
    let [_, mean_square] = found
        .write(["y", "mean_square"], |[y, mean_square]| norm.forward_training(&x, y, mean_square))?
        .map(Option::unwrap);
    found.write(["dx", "dscale"], |[dx, d_scale]| {
        norm.backward(&x, &mean_square.view(), &dy, dx, d_scale)
    })?;
    Ok(())
}

fn reduce(
    new: fn(&[isize]) -> Reduce<'static>,
    given: &Given<'_>,
    found: &mut Found<'_>,
) -> Result<()> {
    let axes = Vec::from_iter(given.case.inputs["axes"].values.iter().map(|&axis| axis as isize));
    let (reduce, [x, dy]) =
        (configured!(new(&axes), given, keep_dims: flag), given.views(["x", "dy"]));
    found.keep("y", &reduce.apply(&x)?);
    found.write(["y"], |[y]| reduce.forward(&x, y))?;
    found.write(["dx"], |[dx]| reduce.backward(&x, &dy, dx))?;
    Ok(())
}
