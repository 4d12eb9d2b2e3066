//! A problem with all its tensors, on which passes run one after another, as in training.

use std::collections::BTreeMap;
use std::iter::zip;

use onednn::{Context, DataType, Format, Output, Pass, Result, Tensor, TensorRef};
use onednn_catalog::array::volume;
use onednn_catalog::name::*;
use onednn_catalog::{Array, Arrays, Call, Contents, Operand, Problem, Random, Source, Views};

use super::packed::Packed;
use crate::allocations::allocations_on_this_thread;

pub struct Sample {
    pub problem: Problem,
    pub tensors: BTreeMap<Name, Tensor>,
    packed: Packed,
}

impl Sample {
    /// Plain tensors, with the values that the catalog draws, but with no x near the kink at 0.
    pub fn drawn(problem: Problem, data_type: DataType) -> Self {
        let random = &mut Random::seeded(7);
        Self::new(&problem, data_type, |operand| {
            let is_data = operand.name.kind() == X;
            problem.draw(operand, random).map(|x| if is_data && x.abs() < 0.1 { 0.5 } else { x })
        })
    }

    /// Plain f32s that are evenly spaced in (-1, 1) and shuffled: none tie, and their sums round.
    pub fn distinct(problem: Problem) -> Self {
        let random = &mut Random::seeded(1);
        Self::new(&problem, DataType::F32, |operand @ Operand { dims, contents, .. }| {
            if !contents.types().is_empty() {
                return problem.draw(operand, random);
            }
            let (len, least) =
                (volume(dims), if *contents == Contents::Variances { 0.5 } else { -1.0 });
            let mut values =
                Vec::from_iter((0..len).map(|i| (2.0 * i as f64 + 0.7) / len as f64 + least));
            random.shuffle(&mut values);
            Array { dims: dims.clone(), values }
        })
    }

    fn new(
        problem: &Problem,
        data_type: DataType,
        mut draw: impl FnMut(&Operand) -> Array,
    ) -> Self {
        let mut tensors = BTreeMap::new();
        for pass in problem.op.passes() {
            for operand in [problem.inputs(pass), problem.outputs(pass)].concat() {
                tensors.entry(operand.name).or_insert_with(|| {
                    let wide = Tensor::from_vec(draw(&operand).values, &operand.dims).unwrap();
                    let widest = operand.contents.types().iter().max_by_key(|own| own.size());
                    wide.to_type(*widest.unwrap_or(&data_type)).unwrap()
                });
            }
        }
        Self { problem: problem.clone(), tensors, packed: Packed::default() }
    }

    pub fn channels_last(mut self) -> Self {
        for (name, image) in &mut self.tensors {
            if matches!(name.primal().kind(), X | Y | INDICES) && image.dims().len() > 2 {
                *image = image.to_format(Format::ChannelsLast).unwrap();
            }
        }
        self
    }

    pub fn packed(self) -> Self {
        Self { packed: Packed::of(&Views::from([(W, self.tensors[&W].view())])), ..self }
    }

    pub fn values(&self, name: Name) -> Vec<f64> {
        crate::tensors::values(&self.tensors[&name])
    }

    pub fn array(&self, name: Name) -> Array {
        Array { dims: self.tensors[&name].dims().to_vec(), values: self.values(name) }
    }

    /// Gives each element of a tensor a new value, from its index and its old one.
    pub fn change(&mut self, name: Name, new: impl Fn(&[usize], f64) -> f64) {
        let old = self.array(name);
        let Array { dims, values } = Array::from_fn(&old.dims, |index| new(index, old.at(index)));
        let (wide, data_type) = (Tensor::from_vec(values, &dims), self.tensors[&name].data_type());
        self.tensors.insert(name, wide.unwrap().to_type(data_type).unwrap());
    }

    /// The right values of those outputs of a pass that have a reference.
    pub fn reference(&self, pass: Pass) -> Arrays {
        let inputs = self.problem.inputs(pass).into_iter();
        let inputs = inputs.map(|input| (input.name, self.array(input.name))).collect();
        let outputs = self.problem.outputs(pass).into_iter().filter(|it| it.name != INDICES);
        outputs.map(|output| (output.name, self.problem.reference(output.name, &inputs))).collect()
    }

    /// The forward pass and then each backward pass, none of them in place.
    pub fn training_passes(&self) -> Vec<Pass> {
        let passes = self.problem.op.signatures().iter().map(|signature| signature.pass);
        [self.problem.saving_pass()]
            .into_iter()
            .chain(passes.filter(|it| it.is_backward()))
            .collect()
    }

    /// Lends `work` a pass's call, the inputs of its plan, and its outputs. These start as zeros, so
    /// that a pass that wrote nothing would show, or in place as the input that they replace.
    pub fn with_call<T>(
        &mut self,
        pass: Pass,
        context: &Context,
        work: impl FnOnce(&Call<'_>, &[TensorRef<'_>], &mut [Tensor]) -> T,
    ) -> T {
        let names = Vec::from_iter(self.problem.outputs(pass).iter().map(|output| output.name));
        let zeros = |name| Tensor::zeros_like(&self.tensors[name]).unwrap();
        let (mut inputs, mut outputs) =
            (self.problem.inputs(pass), Vec::from_iter(names.iter().map(zeros)));
        if let Some(replaced) = self.problem.op.replaced(pass) {
            outputs[0] = self.tensors[&inputs.remove(replaced).name].clone();
        }
        let mut views = Views::from_iter(self.tensors.iter().map(|(&name, it)| (name, it.view())));
        self.packed.replace_in(&mut views);
        let inputs = Vec::from_iter(inputs.iter().map(|input| views[&input.name]));
        let result =
            work(&self.problem.call(pass, &views, context).unwrap(), &inputs, &mut outputs);
        self.tensors.extend(zip(names, outputs));
        result
    }

    pub fn run(&mut self, pass: Pass, context: &Context) {
        self.with_call(pass, context, |call, _, outputs| call.run(&mut overwrite(outputs)))
            .unwrap();
    }

    /// Panics unless each gradient is the slope of the operator's own forward pass, by central differences.
    pub fn check_gradients(mut self, context: &Context, step: f64, tolerance: f64) {
        let passes = self.training_passes();
        let dy = Vec::from_iter(self.problem.outputs(passes[0]).into_iter().filter_map(|output| {
            (output.name.kind() == Y).then(|| (output.name, self.values(output.name.gradient())))
        }));
        for &pass in &passes[1..] {
            self.run(passes[0], context);
            self.run(pass, context);
            for gradient in
                self.problem.outputs(pass).iter().filter(|it| it.source != Source::Absent)
            {
                let (name, found) = (gradient.name.primal(), self.values(gradient.name));
                let (input, values) = (self.tensors[&name].clone(), self.values(name));
                for (at, found) in found.into_iter().enumerate() {
                    let mut loss = |shift: f64| -> f64 {
                        let mut shifted = Tensor::from_slice(&values, input.dims()).unwrap();
                        shifted.as_mut_slice::<f64>().unwrap()[at] += shift;
                        self.tensors.insert(name, shifted.to_type(input.data_type()).unwrap());
                        self.run(passes[0], context);
                        dy.iter()
                            .flat_map(|(y, dy)| zip(self.values(*y), dy))
                            .map(|(y, dy)| y * dy)
                            .sum()
                    };
                    let slope = (loss(step) - loss(-step)) / (2.0 * step);
                    let label = format_args!("{:?} on {}", self.problem, context.backend());
                    assert!(
                        (found - slope).abs() < tolerance,
                        "{name}[{at}] of {label}: {found}, not {slope}"
                    );
                }
                self.tensors.insert(name, input);
            }
        }
    }

    /// Panics unless a named method, given the pass's arguments, writes the bits that `run` does,
    /// and allocates nothing when it is called again. The operator must hold no tensors.
    #[track_caller]
    pub fn check_method<const I: usize, const O: usize>(
        &mut self,
        pass: Pass,
        mut method: impl FnMut([TensorRef<'_>; I], [&mut Tensor; O]) -> Result<()>,
    ) {
        self.check_output_layouts(pass);
        let check = |call: &Call<'_>, inputs: &[TensorRef<'_>], expected: &mut [Tensor]| {
            let inputs = *inputs.first_chunk().unwrap();
            let [mut first, mut second] =
                [(); 2].map(|()| expected.first_chunk::<O>().unwrap().clone());
            call.run(&mut overwrite(expected)).unwrap();
            method(inputs, first.each_mut()).unwrap();
            let allocations =
                allocations_on_this_thread(|| method(inputs, second.each_mut()).unwrap());
            (
                zip(&first, &*expected).all(|(found, expected)| have_same_bits(found, expected)),
                allocations,
            )
        };
        assert_eq!(self.with_call(pass, Context::global().unwrap(), check), (true, 0), "{pass:?}");
    }

    fn check_output_layouts(&self, pass: Pass) {
        let (Self { problem, tensors, .. }, context) = (self, Context::global().unwrap());
        let view = |operand: &Operand| tensors[&operand.name].view();
        let spec = |view: TensorRef<'_>| (*view.layout(), view.data_type());
        let expected = problem.outputs(pass).iter().map(view).map(spec).collect();
        let inputs = Vec::from_iter(problem.inputs(Pass::Forward).iter().map(view));
        let found =
            problem.op.operator(&Views::new(), context).unwrap().output_layouts(pass, &inputs);
        // Only its outputs tell where a split cuts.
        let is_split = problem.op.family() == "split" && !pass.is_backward();
        assert!(is_split || found == Ok(expected), "{pass:?}: {found:?}");
    }

    /// Panics unless a method that returns y gives the bits, and the layout, that `run` writes.
    #[track_caller]
    pub fn check_apply<const I: usize>(
        &mut self,
        apply: impl FnOnce([TensorRef<'_>; I]) -> Result<Tensor>,
    ) {
        let context = Context::global().unwrap();
        self.run(Pass::Forward, context);
        let expected = self.tensors[&Y].clone();
        let y = self.with_call(Pass::Forward, context, |_, inputs, _| {
            apply(*inputs.first_chunk().unwrap())
        });
        assert!(have_same_bits(&y.unwrap(), &expected));
        self.tensors.insert(Y, expected);
    }
}

pub fn overwrite(tensors: &mut [Tensor]) -> Vec<Output<'_>> {
    tensors.iter_mut().map(Tensor::overwrite).collect()
}

fn have_same_bits(a: &Tensor, b: &Tensor) -> bool {
    let bits = |tensor: &Tensor| crate::tensors::values(tensor).into_iter().map(f64::to_bits);
    (a.layout(), a.data_type()) == (b.layout(), b.data_type()) && bits(a).eq(bits(b))
}
