//! Prints our speed-up over candle, as the median over neighbouring turns. Both allocate their results.

use std::time::Duration;

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::ops;
use onednn_candle as ours;
use onednn_timing::rounds::{Rounds, Stopwatch};

const ROUNDS: Rounds = Rounds::exactly(15);
const TURN: Duration = Duration::from_millis(20);
/// The pause before a turn is long enough for the other side's threads to fall asleep.
const PAUSE: Duration = Duration::from_millis(3);

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

fn main() -> Result<()> {
    println!(
        "{:52} {:>9} {:>9} {:>9} {:>17}",
        "case", "candle µs", "ours µs", "speed-up", "with the gradients"
    );
    for dims in [&[128, 1000][..], &[8, 12, 128, 128]] {
        let last = dims.len() - 1;
        // Candle's fused softmax and layer norm have no gradients.
        let (fused, slow): (Function, Function) =
            (&|x| ops::softmax_last_dim(&x[0]), &|x| ops::softmax(&x[0], last));
        compare("softmax", &[dims], &|x| ours::softmax(&x[0], last), [fused, slow])?;
    }
    compare(
        "softmax, dim 1",
        &[&[4, 21, 64, 64]],
        &|x| ours::softmax(&x[0], 1),
        [&|x| ops::softmax(&x[0], 1); 2],
    )?;
    compare(
        "log_softmax",
        &[&[128, 1000]],
        &|x| ours::log_softmax(&x[0], 1),
        [&|x| ops::log_softmax(&x[0], 1); 2],
    )?;
    compare("gelu", &[&[1024, 1536]], &|x| ours::gelu(&x[0]), [&|x| x[0].gelu(); 2])?;
    compare("gelu_erf", &[&[1024, 1536]], &|x| ours::gelu_erf(&x[0]), [&|x| x[0].gelu_erf(); 2])?;
    compare(
        "layer_norm",
        &[&[1024, 768], &[768], &[768]],
        &|x| ours::layer_norm(&x[0], &x[1], &x[2], 1e-5),
        [&|x| ops::layer_norm(&x[0], &x[1], &x[2], 1e-5), &|x| {
            ops::layer_norm_slow(&x[0], &x[1], &x[2], 1e-5)
        }],
    )?;
    let products: [[&[usize]; 2]; 3] =
        [[&[512, 768], &[768, 768]], [&[1, 768], &[768, 3072]], [&[96, 128, 64], &[96, 64, 128]]];
    for shapes in products {
        compare("matmul", &shapes, &|x| ours::matmul(&x[0], &x[1]), [&|x| x[0].matmul(&x[1]); 2])?;
    }
    for (x, kernel, stride) in [
        ([1, 3, 224, 224], [64, 3, 7, 7], 2),
        ([1, 64, 56, 56], [64, 64, 3, 3], 1),
        ([1, 256, 56, 56], [64, 256, 1, 1], 1),
        ([1, 512, 7, 7], [512, 512, 3, 3], 1),
        ([1, 96, 56, 56], [96, 1, 3, 3], 1),
    ] {
        let (padding, groups) = (kernel[2] / 2, x[1] / kernel[1]);
        compare(
            "conv2d",
            &[&x, &kernel],
            &|x| ours::conv2d(&x[0], &x[1], padding, stride, 1, groups),
            [&|x| x[0].conv2d(&x[1], padding, stride, 1, groups); 2],
        )?;
    }
    Ok(())
}

/// `theirs` is candle's fastest way forward, and its fastest that has gradients.
fn compare(name: &str, shapes: &[&[usize]], ours: Function, theirs: [Function; 2]) -> Result<()> {
    let variables =
        shapes.iter().map(|&dims| Ok(Var::randn(0_f32, 1.0, dims, &Device::Cpu)?.into_inner()));
    let variables = variables.collect::<Result<Vec<_>>>()?;
    let constants = Vec::from_iter(variables.iter().map(Tensor::detach));
    let [candle, us] = in_turns([theirs[0], ours], |function| function(&constants).map(drop))?;
    let [candle_training, us_training] =
        in_turns([theirs[1], ours], |function| function(&variables)?.backward().map(drop))?;
    println!(
        "{:52} {:9.0} {:9.0} {:9.2} {:17.2}",
        format!("{name} {shapes:?}"),
        1e6 * candle.seconds(),
        1e6 * us.seconds(),
        candle.over(&us),
        candle_training.over(&us_training)
    );
    Ok(())
}

fn in_turns(sides: [Function; 2], call: impl Fn(Function) -> Result<()>) -> Result<[Stopwatch; 2]> {
    ROUNDS.time(TURN, |side, turn| {
        std::thread::sleep(PAUSE);
        turn.time(|| call(sides[side]))
    })
}
