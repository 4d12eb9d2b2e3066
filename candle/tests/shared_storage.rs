//! Gradients of inputs that share their storage, while other threads set it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use candle_core::{DType, Device, Result, Tensor, Var};
use onednn_candle as ours;

const ROUNDS: usize = 2_000;
/// A round that takes this long has deadlocked.
const PATIENCE: Duration = Duration::from_secs(30);

fn ones(dims: &[usize]) -> Result<Var> {
    Var::ones(dims, DType::F32, &Device::Cpu)
}

/// Takes the gradient of each result on a thread of its own, while another sets each variable.
fn survives_setters<const N: usize>(variables: [Var; N], results: [Tensor; N]) {
    let (progress, rounds) = mpsc::channel();
    // Nothing joins this thread, so that a deadlock fails the test and does not hang it.
    thread::spawn(move || {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            for variable in &variables {
                scope.spawn(|| {
                    let value = variable.ones_like().unwrap();
                    while !is_done.load(Relaxed) {
                        variable.set(&value).unwrap();
                    }
                });
            }
            let readers = results.each_ref().map(|y| {
                scope.spawn(|| (0..ROUNDS).try_for_each(|_| progress.send(y.backward().map(drop))))
            });
            readers.into_iter().for_each(|reader| drop(reader.join()));
            is_done.store(true, Relaxed);
        });
    });
    for round in 0..N * ROUNDS {
        match rounds.recv_timeout(PATIENCE) {
            Ok(outcome) => outcome.unwrap(),
            Err(RecvTimeoutError::Timeout) => panic!("round {round} has deadlocked"),
            Err(RecvTimeoutError::Disconnected) => panic!("round {round} has panicked"),
        }
    }
}

#[test]
fn a_product_of_a_variable_and_its_view_survives_a_setter() -> Result<()> {
    let x = ones(&[2, 2])?;
    let y = (ours::matmul(&x, &x)? + ours::matmul(&x, &x.t()?)?)?;
    survives_setters([x], [y]);
    Ok(())
}

#[test]
fn a_convolution_of_a_variable_with_itself_survives_a_setter() -> Result<()> {
    let x = ones(&[1, 1, 2, 2])?;
    let y = ours::conv2d(&x, &x, 0, 1, 1, 1)?;
    survives_setters([x], [y]);
    Ok(())
}

#[test]
fn a_layer_norm_whose_inputs_are_one_variable_survives_a_setter() -> Result<()> {
    let x = ones(&[4])?;
    let y = ours::layer_norm(&x, &x, &x, 0.1)?;
    survives_setters([x], [y]);
    Ok(())
}

#[test]
fn products_in_both_orders_survive_a_setter_of_each_factor() -> Result<()> {
    let (a, b) = (ones(&[2, 2])?, ones(&[2, 2])?);
    let products = [ours::matmul(&a, &b)?, ours::matmul(&b, &a)?];
    survives_setters([a, b], products);
    Ok(())
}

#[test]
fn each_view_of_one_storage_keeps_its_own_layout() -> Result<()> {
    let x = Var::new(&[[1.0_f32, 2.0], [3.0, 5.0]], &Device::Cpu)?;
    let gradients = ours::matmul(&x, &x.t()?)?.backward()?;
    assert_eq!(gradients.get(&x).unwrap().to_vec2::<f32>()?, [[8.0, 14.0]; 2]);
    Ok(())
}
