//! What the C ABI adds to a cached 1x1000 softmax.
//!
//! `cargo bench -p onednn-capi [-- /path/to/libonednn_rs.so]`
//!
//! The contenders take short turns, and each figure is the median ratio within a round.

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::time::Duration;
use std::{env, mem, ptr};

use onednn::{Result, Softmax, TensorMut, TensorRef};
use onednn_rs::*;
use onednn_timing::rounds::{Rounds, Turn};

const LEN: usize = 1000;
const ROUNDS: Rounds = Rounds::exactly(2001);
const TURN: Duration = Duration::from_micros(300);
const CALLERS: [&str; 4] =
    ["Rust, making views", "Rust, views kept", "C, null strides", "C, with strides"];

type Run = unsafe extern "C" fn(
    *const onednn_rs_op,
    onednn_rs_pass,
    *const onednn_rs_tensor,
    usize,
    *const onednn_rs_output,
    usize,
) -> onednn_rs_status;

fn main() -> Result<()> {
    let run: Run = match env::args().skip(1).find(|argument| !argument.starts_with('-')) {
        Some(library) => load(&library),
        None => black_box(onednn_rs_run),
    };
    let x: Vec<f32> = (0..LEN).map(|index| (index as f32).sin()).collect();
    let mut y = vec![0.0_f32; LEN];

    let callers: [_; CALLERS.len()] = ROUNDS.time(TURN, |caller, turn| match caller {
        0 => turn.time(|| {
            let dims = black_box(&[1, LEN][..]);
            Softmax::new(-1).forward(TensorRef::new(&x, dims)?, TensorMut::new(&mut y, dims)?)
        }),
        1 => {
            let (x, mut y) = (&TensorRef::new(&x, &[1, LEN])?, TensorMut::new(&mut y, &[1, LEN])?);
            turn.time(|| Softmax::new(-1).forward(x, &mut y))
        }
        2 => time_c(turn, run, &x, &mut y, ptr::null()),
        _ => time_c(turn, run, &x, &mut y, [LEN as i64, 1].as_ptr()),
    })?;

    println!("{:20} {:>6} {:>20} {:>20}", "caller", "ns", CALLERS[0], CALLERS[1]);
    for (name, caller) in CALLERS.iter().zip(&callers) {
        let [first, second] = [0, 1].map(|base| caller.over(&callers[base]));
        println!("{name:20} {:6.0} {first:19.3}x {second:19.3}x", caller.seconds() * 1e9);
    }
    Ok(())
}

fn time_c(turn: Turn, run: Run, x: &[f32], y: &mut [f32], strides: *const i64) -> Result<Duration> {
    let shape = [1, LEN as i64];
    let tensor = |data: *mut f32| onednn_rs_tensor {
        dl: onednn_rs_dl_tensor {
            data: data.cast(),
            device: onednn_rs_dl_device { device_type: ONEDNN_RS_DL_CPU, device_id: 0 },
            ndim: 2,
            dtype: onednn_rs_dl_data_type { code: ONEDNN_RS_DL_FLOAT, bits: 32, lanes: 1 },
            shape: shape.as_ptr(),
            strides,
            byte_offset: 0,
        },
        block_axis: 0,
        block_size: 0,
        reserved: ptr::null(),
    };
    let input = tensor(x.as_ptr().cast_mut());
    let output = onednn_rs_output { tensor: tensor(y.as_mut_ptr()), request: ONEDNN_RS_OVERWRITE };
    let op = onednn_rs_op {
        struct_size: size_of::<onednn_rs_op>(),
        kind: ONEDNN_RS_SOFTMAX,
        axis: -1,
        alpha: 0.0,
        temperature: 1.0,
        ..Default::default()
    };
    turn.time(|| {
        // SAFETY: both buffers hold `LEN` floats, and the descriptions outlive the call.
        assert_eq!(unsafe { run(&op, ONEDNN_RS_FORWARD, &input, 1, &output, 1) }, ONEDNN_RS_OK);
        Ok(())
    })
}

fn load(library: &str) -> Run {
    let path = CString::new(library).expect("an argument holds no NUL");
    // SAFETY: both strings end in NUL, neither result is used if null, and the symbol has this type.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "{library} could not be loaded");
        let symbol = libc::dlsym(handle, c"onednn_rs_run".as_ptr());
        assert!(!symbol.is_null(), "{library} has no onednn_rs_run");
        mem::transmute::<*mut c_void, Run>(symbol)
    }
}
