//! oneDNN's own programming model, step by step: y = relu(x + bias), fused into one pass.

use onednn::primitive::{
    Argument, Attributes, Binary, Eltwise, Engine, FormatTag, Memory, MemoryDesc, Operation,
    PostOp, Primitive, PrimitiveDesc, Role, Stream,
};
use onednn::{DataType::F32, Result};

fn main() -> Result<()> {
    // 1. Describe the tensors. A dim of 1 broadcasts, and `ANY` leaves the layout to oneDNN.
    let x = MemoryDesc::new(&[2, 3], F32, FormatTag::AB)?;
    let bias = MemoryDesc::new(&[1, 3], F32, FormatTag::AB)?;
    let y = MemoryDesc::new(&[2, 3], F32, FormatTag::ANY)?;

    // 2. Describe the operation, with the relu as a post-op.
    let relu = Attributes::default().post_op(PostOp::Eltwise(Eltwise::Relu { slope: 0.0 }));
    let operation = Operation::binary(Binary::Add, &x, &bias, &y).attributes(relu);

    // 3. Have it checked, and its code generated. This is the slow step, so keep the primitive.
    let engine = Engine::cpu()?;
    let desc = PrimitiveDesc::new(engine, &operation)?;
    let fused = Primitive::new(&desc)?;

    // 4. Borrow the inputs, and allocate the output in the layout that was chosen.
    let x = Memory::borrowed(&[1.0_f32, 2.0, 3.0, -4.0, -5.0, -6.0], &x)?;
    let bias = Memory::borrowed(&[5.0_f32, -3.0, 1.0], &bias)?;
    let mut y = Memory::zeros(desc.desc(Role::Dst).expect("a binary has a destination"))?;

    // 5. Execute, with each tensor in its role.
    let arguments = [
        Argument::input(Role::Src(0), &x),
        Argument::input(Role::Src(1), &bias),
        Argument::output(Role::Dst, &mut y),
    ];
    fused.execute(&mut Stream::new(engine)?, arguments)?;

    assert_eq!(y.as_slice::<f32>()?, [6.0, 0.0, 4.0, 1.0, 0.0, 0.0]);
    println!("{} computed {:?}", desc.implementation(), y.as_slice::<f32>()?);
    Ok(())
}
