//! The end of an Inception block, on blocked tensors. Each branch writes its relu straight into its
//! channels of the joined tensor, so no concat runs.

use std::iter::zip;

use onednn::{Activation, Concat, DataType, Format, Layout, Pass, Result, Tensor, TensorRef};

/// Cuts fall between blocks, so only the last branch may have channels that 8 does not divide.
const CHANNELS: [usize; 4] = [64, 128, 32, 20];

fn main() -> Result<()> {
    let blocked = |channels| Layout::new(&[2, channels, 14, 14], Format::Blocked8);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut branches = Vec::new();
    for channels in CHANNELS {
        // Random values stand for what the branch's convolution gives.
        let layout = blocked(channels)?;
        let values: Vec<_> = (0..layout.len()).map(|_| rng.f32() - 0.5).collect();
        let plain = TensorRef::new(&values, layout.dims())?;
        branches.push(plain.to_format(Format::Blocked8)?);
    }

    let mut joined = Tensor::zeros(blocked(CHANNELS.iter().sum())?, DataType::F32)?;
    for (branch, mut part) in zip(&branches, joined.view_mut().split(1, &CHANNELS)?) {
        let plan = Activation::Relu.plan(Pass::Forward, &[branch.view()], &[part.overwrite()])?;
        assert!(!plan.reorders(), "the elements stay blocked");
        plan.run(&[branch.view()], &mut [part.overwrite()])?;
    }

    let mut expected = Concat::new(1).apply(&branches)?.to_vec::<f32>()?;
    expected.iter_mut().for_each(|x| *x = x.max(0.0));
    assert_eq!(joined.to_vec::<f32>()?, expected);
    println!("{joined:?} equals the relu of a concat");
    Ok(())
}
