//! Calls that are prepared once and run often.

use std::ffi::{CString, c_char};

use onednn::{Operator, Pass, Plan, Reorder, Signature, Tensor};

use crate::call::{self, Lists, Naming};
use crate::settings::Settings;
use crate::status::{Failure, Result, guard};
use crate::{
    foreign, onednn_rs_op, onednn_rs_output, onednn_rs_pass, onednn_rs_status, onednn_rs_tensor, op,
};

/// One pass of an operator, prepared for tensors of given types and layouts. Any number of threads
/// may run it at once, and it may outlive its context.
pub struct onednn_rs_plan {
    plan: Plan,
    signature: &'static Signature,
    /// The signature's pass, or its form in place.
    pass: Pass,
    /// The names of the tensor settings, which each run takes anew.
    held: Vec<&'static str>,
    /// The arrays of the scales. The crate's plan takes those as tensors too, after the others.
    scales: Vec<Tensor>,
    implementation: CString,
    reason: CString,
}

/// What a plan does. Start from `onednn_rs_plan_info_init`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct onednn_rs_plan_info {
    /// The caller sets this to the size of the struct, and the library to how much of it was filled.
    pub struct_size: usize,
    /// The code that runs, such as "jit:avx2" or "native:avx512". The plan owns the string.
    pub implementation: *const c_char,
    /// Why that code was chosen, for people to read. The plan owns the string.
    pub reason: *const c_char,
    /// 1 if elements move from one memory format into another, or else 0.
    pub reorders: i32,
    /// The bytes of tensors that a run copies, for the sake of their type, layout or request.
    pub copied_size: usize,
    /// The bytes of scratch that a run needs.
    pub scratch_size: usize,
    /// The most threads that a run uses.
    pub threads: usize,
}

/// Plans the call that `onednn_rs_run` would make of these arguments, and stores the plan in `*plan`.
/// It writes no output, and lays packed weights out for the plan. The plan copies the numbers and
/// scales among the settings, and keeps none of your pointers.
///
/// # Safety
///
/// That of `onednn_rs_run`, and `plan` is null or has room for a pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_plan_new(
    op: *const onednn_rs_op,
    pass: onednn_rs_pass,
    inputs: *const onednn_rs_tensor,
    input_count: usize,
    outputs: *const onednn_rs_output,
    output_count: usize,
    plan: *mut *mut onednn_rs_plan,
) -> onednn_rs_status {
    // SAFETY: the caller's promise covers each pointer, and those inside what they point at.
    guard(|| unsafe {
        let inputs = foreign::array("inputs", inputs, input_count)?;
        let outputs = foreign::array("outputs", outputs, output_count)?;
        call::with_operator(op, |operator, settings, views| {
            let signature = op::signature(operator, pass)?;
            let pass = views.check(Naming::of(signature), inputs, outputs, settings.tensors())?;
            foreign::new_handle("plan", plan, || {
                let plan = operator.plan(pass, &views.inputs, &views.requests)?;
                onednn_rs_plan::new(plan, operator, pass, settings)
            })
        })
    })
}

impl onednn_rs_plan {
    fn new(
        plan: Plan,
        operator: &dyn Operator,
        pass: Pass,
        settings: &Settings<'_>,
    ) -> Result<Self> {
        let (mut held, mut scales) = (Vec::new(), Vec::new());
        for onednn::HeldTensor { name, tensor } in operator.held_tensors(pass)? {
            if settings.tensors().iter().any(|given| given.name == name) {
                held.push(name);
            } else {
                let mut copy = Tensor::zeros(*tensor.layout(), tensor.data_type())?;
                Reorder::new().forward(tensor, &mut copy)?;
                scales.push(copy);
            }
        }
        let [implementation, reason] = [plan.implementation(), plan.reason()]
            .map(|text| CString::new(text).expect("the crate's texts hold no NUL"));
        let signature = operator.signature(pass)?;
        Ok(Self { plan, signature, pass, held, scales, implementation, reason })
    }

    fn check_pass(&self, pass: Pass) -> Result<()> {
        let manner = |pass: Pass| if pass.is_in_place() { "in place" } else { "out of place" };
        match pass == self.pass {
            true => Ok(()),
            false => Err(Failure::invalid(
                "call of the plan",
                format_args!("one {}, as it was made", manner(self.pass)),
                format_args!("one {}", manner(pass)),
            )),
        }
    }
}

/// Runs a plan on tensors with the types, layouts and requests that it was made for. The tensors
/// among the settings that its pass reads follow the other inputs, in the order in which the kind's
/// comment lists them. Memory may be shared as in `onednn_rs_run`.
///
/// # Safety
///
/// That of `onednn_rs_run`, and the plan is null or alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_plan_run(
    plan: *const onednn_rs_plan,
    inputs: *const onednn_rs_tensor,
    input_count: usize,
    outputs: *const onednn_rs_output,
    output_count: usize,
) -> onednn_rs_status {
    // SAFETY: the caller's promise covers each pointer, and those inside what they point at. It also
    // keeps the plan, and so its scales, alive for as long as the views are used.
    guard(|| unsafe {
        let plan = foreign::required("plan", plan)?;
        let inputs = foreign::array("inputs", inputs, input_count)?;
        let outputs = foreign::array("outputs", outputs, output_count)?;
        Lists::with_spare(|Lists { views, .. }| {
            let naming = Naming { signature: plan.signature, held: &plan.held };
            plan.check_pass(views.check(naming, inputs, outputs, &[])?)?;
            call::reserve(&mut views.inputs, plan.scales.len())?;
            views.inputs.extend(plan.scales.iter().map(Tensor::view));
            Ok(plan.plan.run(&views.inputs, &mut views.requests)?)
        })
    })
}

/// Says what a plan runs, and why.
///
/// # Safety
///
/// The plan is null or alive, and `info` is null or has its `struct_size` set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_plan_describe(
    plan: *const onednn_rs_plan,
    info: *mut onednn_rs_plan_info,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers, and `stated_size` checks that there is room.
    guard(|| unsafe {
        let struct_size = size_of::<onednn_rs_plan_info>();
        foreign::stated_size("info", info, struct_size)?;
        let onednn_rs_plan { plan, implementation, reason, .. } = foreign::required("plan", plan)?;
        info.write(onednn_rs_plan_info {
            struct_size,
            implementation: implementation.as_ptr(),
            reason: reason.as_ptr(),
            reorders: plan.reorders().into(),
            copied_size: plan.copied_size(),
            scratch_size: plan.scratch_size(),
            threads: plan.threads(),
        });
        Ok(())
    })
}

/// Frees a plan. Null is allowed.
///
/// # Safety
///
/// The plan came from `onednn_rs_plan_new`, and no call uses it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_plan_free(plan: *mut onednn_rs_plan) {
    // SAFETY: the caller's promise carries over.
    unsafe { foreign::free_handle(plan) }
}
