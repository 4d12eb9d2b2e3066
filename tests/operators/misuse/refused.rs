//! Each marked line must give that error, and no other line may give any.

use std::mem::MaybeUninit;
use std::panic::{RefUnwindSafe, UnwindSafe};

use onednn::primitive::{self, Argument, Memory, MemoryDesc, Primitive, Role, Stream};
use onednn::*;

fn a_view_cannot_outlive_its_buffer(data: Vec<f32>) -> Result<TensorRef<'static>> {
    TensorRef::new(&data, &[4]) // E0515
}

fn nor_can_a_writable_one(mut data: Vec<f32>) -> Result<TensorMut<'static>> {
    TensorMut::new(&mut data, &[4]) // E0515
}

fn nor_an_output(mut data: Vec<MaybeUninit<f32>>, layout: Layout) -> Result<Output<'static>> {
    Output::uninit(&mut data, layout) // E0515
}

fn nor_a_view_its_tensor(tensor: Tensor) -> TensorRef<'static> {
    tensor.view() // E0515
}

fn nor_a_slice_its_tensor(tensor: Tensor) -> Result<&'static [f32]> {
    tensor.view().reshape(&[4])?.as_slice() // E0515
}

fn nor_an_operator_its_mask(mask: Tensor) -> Softmax<'static> {
    Softmax::new(0).mask(&mask) // E0515
}

fn nor_an_operator_its_context(context: Context) -> ActivationIn<'static> {
    Activation::Relu.context(&context) // E0515
}

fn a_viewed_buffer_cannot_be_written(data: &mut [f32]) -> Result<Vec<f32>> {
    let view = TensorRef::new(data, &[4])?;
    data[0] = 1.0; // E0506
    view.to_vec()
}

fn two_writable_views_cannot_share_a_buffer(data: &mut [f32]) {
    let first = TensorMut::new(data, &[4]);
    let second = TensorMut::new(data, &[4]); // E0499
    drop((first, second));
}

fn a_writable_view_cannot_be_copied(view: TensorMut<'_>, output: Output<'_>) {
    TensorMut::clone(&view); // E0277
    Output::clone(&output); // E0277
}

fn an_output_cannot_be_an_input(t: &mut TensorMut<'_>) -> Result<()> {
    Activation::Relu.forward(&t.view(), t.overwrite()) // E0502
}

fn nor_can_an_owned_one(t: &mut Tensor) -> Result<()> {
    Concat::new(0).forward(&[t.view()], t.accumulate()) // E0502
}

fn nor_the_tensor_of_an_in_place_pass(t: &mut TensorMut<'_>) -> Result<()> {
    Activation::Relu.backward_in_place(&t.view(), t) // E0502
}

fn nor_a_mask(t: &mut TensorMut<'_>) -> Result<()> {
    Softmax::new(0).mask(&t.view()).forward_in_place(t) // E0502
}

fn nor_that_of_a_plan(plan: &Plan, t: &mut TensorMut<'_>) -> Result<()> {
    plan.run(&[t.view()], &mut [t.overwrite()]) // E0502
}

fn two_outputs_cannot_be_one(x: &TensorRef<'_>, t: &mut TensorMut<'_>) -> Result<()> {
    Split::new(0).forward(x, [t.overwrite(), t.accumulate()]) // E0499
}

fn a_plan_cannot_share_its_outputs(plan: &Plan, outputs: &[Output<'_>]) -> Result<()> {
    plan.run(&[], outputs) // E0308
}

fn a_shared_view_is_no_output(x: TensorRef<'_>, y: &TensorMut<'_>) {
    Output::from(x); // E0277
    Output::from(y); // E0277
}

fn a_split_takes_the_whole(whole: TensorMut<'_>) {
    let parts = whole.split(0, &[1, 1]);
    whole.view(); // E0382
}

fn a_slice_keeps_its_view_borrowed(t: &mut TensorMut<'_>) -> Result<f32> {
    let slice = t.view().as_slice::<f32>()?;
    Activation::Relu.forward_in_place(t)?; // E0502
    Ok(slice[0])
}

fn a_bare_pointer_needs_unsafe(layout: Layout) {
    TensorRef::from_raw_parts(std::ptr::null(), layout, DataType::F32); // E0133
    TensorMut::from_raw_parts(std::ptr::null_mut(), layout, DataType::F32); // E0133
}

#[derive(Clone, Copy, Default)]
struct Byte(u8);

#[rustfmt::skip]
impl Element for Byte { const DATA_TYPE: DataType = DataType::F64; } // E0277

fn a_memory_cannot_outlive_its_buffer(
    desc: &MemoryDesc,
    data: Vec<f32>,
) -> Result<Memory<'static>> {
    Memory::borrowed(&data, desc) // E0515
}

fn nor_share_one_that_it_may_write(desc: &MemoryDesc, data: &mut [f32]) {
    let src = Memory::borrowed(data, desc);
    let dst = Memory::borrowed_mut(data, desc); // E0502
    drop((src, dst));
}

fn nor_lend_a_slice_for_longer(memory: Memory<'static>) -> Result<&'static [f32]> {
    memory.as_slice() // E0515
}

fn an_argument_cannot_outlive_its_memory(memory: Memory<'static>) -> Argument<'static> {
    Argument::input(Role::Dst, &memory) // E0515
}

fn an_output_is_no_other_argument(x: &mut Memory<'_>) {
    drop([Argument::input(Role::Src(0), x), Argument::output(Role::Dst, x)]); // E0502
    drop([Argument::input(Role::Src(1), x), Argument::in_place(Role::Src(0), x)]); // E0502
    drop([Argument::output(Role::DiffSrc, x), Argument::output(Role::DiffWeights, x)]); // E0499
}

fn executions_cannot_share_a_stream(primitive: &Primitive, stream: &Stream) -> Result<()> {
    primitive.execute(stream, []) // E0308
}

fn is_send<T: Send>() {}
fn is_sync<T: Sync>() {}
fn is_both<T: Send + Sync>() {}

fn all_but_an_output_cross_threads() {
    is_both::<(Tensor, TensorRef<'_>, TensorMut<'_>, Layout, Context, Plan, Error)>();
    is_both::<(Softmax<'_>, ActivationIn<'_>, Prelu<'_>, Concat<'_>, Split<'_>)>();
    is_both::<(Sum<'_>, Reorder<'_>, primitive::Engine, primitive::Operation)>();
    is_both::<(MemoryDesc, Memory<'_>, Argument<'_>, primitive::PrimitiveDesc, Primitive, Stream)>(
    );
    is_send::<Output<'_>>(); // E0277
    is_sync::<Output<'_>>(); // E0277
}

fn is_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}

fn contexts_and_operators_are_unwind_safe_with_any_features() {
    is_unwind_safe::<(Context, ContextBuilder, Softmax<'_>, Activation, ActivationIn<'_>)>();
    is_unwind_safe::<(Prelu<'_>, Concat<'_>, Split<'_>, Sum<'_>, Reorder<'_>)>();
}

fn a_view_cannot_go_to_a_thread_that_may_outlive_it(data: Vec<f32>) -> Result<()> {
    let view = TensorRef::new(&data, &[4])?; // E0597
    std::thread::spawn(move || view.to_vec::<f32>());
    Ok(())
}
