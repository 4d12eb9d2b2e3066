//! Memories and the operators' views convert both ways.

use onednn::DataType::F32;
use onednn::primitive::{Argument, Engine, FormatTag, Memory, MemoryDesc, Operation, Role, Stream};
use onednn::{Activation, Context, Error, Format, Layout, Result, Tensor, TensorMut, TensorRef};

fn counting(dims: &[usize]) -> Result<Tensor> {
    Tensor::from_vec((0..dims.iter().product()).map(|i: usize| i as f32 - 9.0).collect(), dims)
}

#[test]
fn every_format_crosses_both_ways_with_no_copy() -> Result<()> {
    for dims in [[2, 19, 3, 4], [1, 3, 1, 1], [2, 16, 1, 5], [1, 1, 2, 2]] {
        let plain = counting(&dims)?;
        for (format, tag) in [
            (Format::Plain, FormatTag::NCHW),
            (Format::ChannelsLast, FormatTag::NHWC),
            (Format::Blocked8, FormatTag::NCHW8C),
            (Format::Blocked16, FormatTag::NCHW16C),
        ] {
            let mut tensor = plain.to_format(format)?;
            let start = tensor.as_ptr();
            let mut memory = Memory::try_from(tensor.view_mut())?;
            assert_eq!(*memory.desc(), MemoryDesc::new(&dims, F32, tag)?);
            let view = TensorRef::try_from(&memory)?;
            assert_eq!((view.as_ptr(), view.to_vec::<f32>()?), (start, plain.to_vec()?));

            Activation::Relu.forward_in_place(&mut TensorMut::try_from(&mut memory)?)?;
            drop(memory);
            assert_eq!(
                tensor.into_vec::<f32>()?,
                Activation::Relu.apply(&plain)?.as_slice::<f32>()?
            );
        }
    }
    Ok(())
}

#[test]
fn a_part_of_a_tensor_becomes_a_memory_of_just_that_part() -> Result<()> {
    let whole = counting(&[3, 32, 2])?;
    let blocked = whole.to_format(Format::Blocked8)?;
    let one_image = blocked.narrow(0, 1, 1)?;
    for part in [whole.narrow(1, 5, 7)?, one_image, one_image.narrow(1, 8, 16)?] {
        let memory = Memory::try_from(part)?;
        assert_eq!(TensorRef::try_from(&memory)?.to_vec::<f32>()?, part.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn padding_is_zeroed_for_writing_and_must_be_zero_for_reading() -> Result<()> {
    let (layout, mut data) = (Layout::new(&[1, 3, 1], Format::Blocked8)?, [1.0_f32; 8]);
    let error = Memory::try_from(TensorRef::with_layout(&data, layout)?).unwrap_err();
    assert!(error.to_string().contains("padding"), "{error}");
    Memory::try_from(TensorMut::with_layout(&mut data, layout)?)?;
    assert_eq!(data, [1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn what_the_other_side_cannot_describe_or_may_not_write_is_refused() -> Result<()> {
    let row = counting(&[4])?;
    for layout in [Layout::strided(&[2, 3], &[1, 1])?, Layout::new(&[2, 3], Format::Blocked8)?] {
        let memory = Memory::try_from(TensorRef::with_layout(&[0.0_f32; 16], layout)?);
        assert!(matches!(memory, Err(Error::Unsupported { .. })), "{memory:?}");
    }
    assert!(TensorMut::try_from(&mut Memory::try_from(row.view())?).is_err());

    let weights = Memory::zeros(&MemoryDesc::new(&[8, 8, 1, 1], F32, "ABcd8b8a".parse()?)?)?;
    assert!(matches!(TensorRef::try_from(&weights), Err(Error::Unsupported { .. })));
    Ok(())
}

#[test]
fn a_memory_of_a_view_with_gaps_runs_primitives_but_lends_no_slice() -> Result<()> {
    let (x, mut y) = (counting(&[3, 2])?, [7.0_f32; 6]);
    let from = Memory::try_from(x.narrow(1, 1, 1)?)?;
    let mut to = Memory::try_from(TensorMut::new(&mut y, &[3, 2])?.narrow(1, 0, 1)?)?;
    assert!(from.as_slice::<f32>().is_err() && to.as_mut_slice::<f32>().is_err());
    let reorder = Context::global()?.primitive(&Operation::reorder(from.desc(), to.desc()))?;
    let arguments = [Argument::input(Role::Src(0), &from), Argument::output(Role::Dst, &mut to)];
    reorder.execute(&mut Stream::new(Engine::cpu()?)?, arguments)?;
    drop(to);
    assert_eq!(y, [-8.0, 7.0, -6.0, 7.0, -4.0, 7.0]);
    Ok(())
}
