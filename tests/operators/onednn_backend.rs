//! Where our own kernels run in the layers of `Backend::OneDnn`. docs/onednn-faults.md has the same list.

use std::collections::BTreeMap;

use onednn::{
    Activation, Backend, BatchNorm, Context, Convolution, DataType, Format, LayerNorm, Layout,
    Linear, Matmul, Operator, Pass, Pooling, Reduce, RmsNorm, Tensor,
};

const IMAGES: &[usize] = &[2, 8, 6, 6];
const FORMATS: [Format; 2] = [Format::Plain, Format::ChannelsLast];

fn on_onednn() -> Context {
    Context::builder().backend(Backend::OneDnn).build().unwrap()
}

/// The passes of a layer whose plans run a kernel of ours, given the dims of its forward inputs.
fn passes_with_our_kernels(layer: &dyn Operator, dims: &[&[usize]], format: Format) -> Vec<Pass> {
    let zeros = |(layout, data_type)| Tensor::zeros(layout, data_type).unwrap();
    let layout =
        |dims: &[usize]| Layout::new(dims, if dims.len() == 4 { format } else { Format::Plain });
    let given =
        Vec::from_iter(dims.iter().map(|dims| zeros((layout(dims).unwrap(), DataType::F32))));
    let forward_inputs = Vec::from_iter(given.iter().map(Tensor::view));
    let names = layer.signature(Pass::Forward).unwrap().inputs;
    let mut known = BTreeMap::from_iter((0..).zip(&given).map(|(i, x)| (names.name(i), x.clone())));

    let mut passes = Vec::new();
    for signature in layer.signatures() {
        // A gradient, such as dy, is laid out like the tensor that it belongs to.
        let input = |index| {
            let name = signature.inputs.name(index);
            known[name.strip_prefix('d').unwrap_or(&name)].view()
        };
        let inputs = Vec::from_iter((0..signature.inputs.count().unwrap()).map(input));
        let layouts = layer.output_layouts(signature.pass, &forward_inputs).unwrap();
        let mut results = Vec::from_iter(layouts.into_iter().map(zeros));
        let outputs = Vec::from_iter(results.iter_mut().map(Tensor::overwrite));
        let plan = layer.plan(signature.pass, &inputs, &outputs).unwrap();
        assert_ne!(plan.implementation(), "none", "{layer:?}: {plan:?}");
        if plan.implementation().contains("native:") {
            passes.push(signature.pass);
        }
        drop(outputs);
        known.extend((0..).zip(results).map(|(i, result)| (signature.outputs.name(i), result)));
    }
    passes
}

#[test]
fn these_layers_run_on_primitives_alone() {
    let context = &on_onednn();
    let scale = |len| Tensor::zeros(&[len], DataType::F32).unwrap();
    let (of_channels, of_rows) = (&scale(8), &scale(6));
    let convolution = Convolution::new().padding(&[1]).context(context);
    let layers: [(&dyn Operator, &[&[usize]]); 10] = [
        (&Matmul::new().context(context), &[&[5, 2, 2], &[5, 2, 2]]),
        (&Linear::new().bias(of_rows).context(context), &[&[1, 8], &[6, 8]]),
        (&convolution.bias(of_channels), &[IMAGES, &[8, 8, 3, 3]]),
        (&convolution.groups(8), &[IMAGES, &[8, 1, 3, 3]]),
        (&Pooling::max(&[2, 2]).context(context), &[IMAGES]),
        (&Pooling::average(&[3, 3]).padding(&[1]).ceil_mode().context(context), &[IMAGES]),
        (&Pooling::global_max().context(context), &[IMAGES]),
        (&BatchNorm::new(1e-5).scale(of_channels).context(context), &[IMAGES, &[8], &[8]]),
        (&LayerNorm::new(1e-5).scale(of_rows).context(context), &[IMAGES]),
        (&Reduce::sum(&[1, 3]).context(context), &[IMAGES]),
    ];
    for (layer, dims) in layers {
        for format in FORMATS {
            assert_eq!(passes_with_our_kernels(layer, dims, format), [], "{layer:?} in {format:?}");
        }
    }

    let x = Tensor::zeros(&[6, 6], DataType::F32).unwrap();
    let fused = Linear::new().residual(&x).activation(Activation::Gelu).context(context);
    let plan = fused.plan(Pass::Forward, &[x.view(); 2], &[x.clone().overwrite()]).unwrap();
    assert!(!plan.implementation().contains("native:"), "{plan:?}");
}

#[test]
fn these_layers_run_our_kernels_in_their_gradients_alone() {
    let (context, scale) = (&on_onednn(), &Tensor::zeros(&[6], DataType::F32).unwrap());
    let layers: [&dyn Operator; 5] = [
        &Reduce::mean(&[1, 3]).context(context),
        &Reduce::max(&[1, 3]).context(context),
        &Reduce::min(&[1, 3]).context(context),
        &RmsNorm::new(1e-5).scale(scale).context(context),
        // Without a scale, oneDNN computes dγ from a scale of ones that we fill.
        &LayerNorm::new(1e-5).context(context),
    ];
    for layer in layers {
        for format in FORMATS {
            let passes = passes_with_our_kernels(layer, &[IMAGES], format);
            assert_eq!(passes, [Pass::Backward], "{layer:?} in {format:?}");
        }
    }
}

#[test]
fn a_global_average_is_a_mean_unless_it_is_channels_last() {
    let context = on_onednn();
    let pooling = Pooling::global_average().context(&context);
    assert_eq!(passes_with_our_kernels(&pooling, &[IMAGES], Format::ChannelsLast), []);
    assert_eq!(passes_with_our_kernels(&pooling, &[IMAGES], Format::Plain), [Pass::Backward]);
}
