//! ONNX Runtime's results, which `golden.py` has written.

use std::collections::HashMap;

use onednn::DataType::{F32, I8, I32, U8};
use onednn::{
    Concat, Convolution, Dequantize, Format, Matmul, Pooling, Quantize, Reorder, Result, Scale,
    Tensor, TensorRef,
};

use crate::tensors::values_of;

/// The attributes and the tensors of a case, by name.
struct Case(HashMap<&'static str, Tensor>);

impl Case {
    fn parse(lines: &'static str) -> Self {
        let tensor = |line: &'static str| {
            let [name, data_type, dims, values @ ..] = &Vec::from_iter(line.split(' '))[..] else {
                panic!("{line}")
            };
            let types =
                HashMap::from([("uint8", U8), ("int8", I8), ("int32", I32), ("float32", F32)]);
            let dims = Vec::from_iter(dims.split('x').filter_map(|dim| dim.parse().ok()));
            let values = Vec::from_iter(values.iter().map(|value| value.parse::<f32>().unwrap()));
            let mut tensor = Tensor::zeros(&dims[..], types[data_type]).unwrap();
            Reorder::new().forward(TensorRef::new(&values, &dims).unwrap(), &mut tensor).unwrap();
            (*name, tensor)
        };
        Self(lines.lines().map(tensor).collect())
    }

    fn list(&self, name: &str, default: &[usize]) -> Vec<usize> {
        let given =
            |list: &Tensor| values_of(list.view()).iter().map(|&value| value as usize).collect();
        self.0.get(name).map_or(default.to_vec(), given)
    }

    fn scale(&self, tensor: &str) -> Result<Scale<'_>> {
        let [scales, zero_points] =
            ["scale", "zero"].map(|part| &self.0[&*format!("{tensor}_{part}")]);
        Ok(match (scales.as_slice()?, zero_points.data_type()) {
            (&[scale], U8) => Scale::new(scale, zero_points.as_slice::<u8>()?[0]),
            (&[scale], _) => Scale::new(scale, zero_points.as_slice::<i8>()?[0]),
            (scales, U8) => Scale::per_channel(scales, zero_points.as_slice::<u8>()?),
            (scales, _) => Scale::per_channel(scales, zero_points.as_slice::<i8>()?),
        })
    }

    fn run(&self, operator: &str, x: &Tensor) -> Result<Tensor> {
        let axis = self.0.get("axis").map_or(0, |axis| values_of(axis.view())[0] as isize);
        let (strides, pads) = (self.list("strides", &[1]), self.list("pads", &[0, 0]));
        let (before, after) = pads.split_at(pads.len() / 2);
        let kernel = self.list("kernel_shape", &[]);
        let pool = |pooling: Pooling<'_>| {
            pooling.quantized(self.scale("x")?).output(self.scale("y")?).apply(x)
        };
        match operator {
            "QuantizeLinear" => Quantize::new(self.scale("x")?).axis(axis).apply(x),
            "DequantizeLinear" => Dequantize::new(self.scale("x")?).axis(axis).apply(x),
            "QLinearConv" => {
                let layer = Convolution::new().stride(&strides).padding(before).end_padding(after);
                let layer = layer
                    .dilation(&self.list("dilations", &[1]))
                    .groups(self.list("group", &[1])[0]);
                let layer =
                    layer.bias(&self.0["bias"]).quantized(self.scale("x")?, self.scale("w")?);
                layer.output(self.scale("y")?).apply(x, &self.0["w"])
            }
            "QLinearMatMul" => {
                let product = Matmul::new().quantized(self.scale("x")?, self.scale("w")?);
                product.output(self.scale("y")?).apply(x, &self.0["w"])
            }
            "MaxPool" => {
                let any =
                    if x.data_type() == U8 { Scale::new(0.3, 9_u8) } else { Scale::new(0.3, 9_i8) };
                Pooling::max(&kernel)
                    .stride(&strides)
                    .padding(before)
                    .quantized(any)
                    .output(any)
                    .apply(x)
            }
            "QLinearAveragePool" => {
                let pooling = Pooling::average(&kernel).stride(&strides).padding(before);
                pool(if self.list("count_include_pad", &[]) == [1] {
                    pooling
                } else {
                    pooling.exclude_padding()
                })
            }
            "QLinearGlobalAveragePool" => pool(Pooling::global_average()),
            "QLinearConcat" => {
                let scales = [self.scale("x")?, self.scale("w")?];
                Concat::new(axis)
                    .quantized(&scales)
                    .output(self.scale("y")?)
                    .apply(&[x, &self.0["w"]])
            }
            other => panic!("{other} is unknown"),
        }
    }
}

#[test]
fn conversions_and_maxima_equal_onnx_runtimes_and_the_rest_seldom_differs_by_one_step() -> Result<()>
{
    let (mut differing, mut total) = (0, 0);
    for (index, text) in include_str!("golden.txt").split("\n\n").enumerate() {
        let (operator, lines) = text.split_once('\n').unwrap();
        let case = Case::parse(lines);
        let (x, y) = (&case.0["x"], &case.0["y"]);
        let slack = if operator.starts_with("QLinear") { 1.0 } else { 0.0 };
        for format in [Format::Plain, Format::ChannelsLast]
            .into_iter()
            .take(if x.dims().len() > 2 { 2 } else { 1 })
        {
            let found = case.run(operator, &x.to_format(format)?)?;
            assert_eq!((found.dims(), found.data_type()), (y.dims(), y.data_type()));
            for (found, expected) in values_of(found.view()).into_iter().zip(values_of(y.view())) {
                assert!(
                    (found - expected).abs() <= slack,
                    "{found} for {expected} in case {index}, {operator}"
                );
                (differing, total) = (differing + usize::from(found != expected), total + 1);
            }
        }
    }
    assert!(total > 5000 && differing * 1000 < total, "{differing} of {total}");
    Ok(())
}
