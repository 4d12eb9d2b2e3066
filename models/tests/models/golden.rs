//! `python/golden.py` made the files. `MODELS_GOLDEN` names a folder with those of the real models.

use onednn::Tensor;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::inception::Inception;
use onednn_models::resnet::{Config, Mode, ResNet};
use onednn_models::training;

use crate::support::{self, expected, golden, values};

#[track_caller]
fn assert_near(name: &str, found: &[f32], expected: &Tensor, tolerance: f32) {
    support::assert_near(name, found, &values(expected), tolerance);
}

#[test]
fn resnet_gives_pytorch_s_logits() {
    let (checkpoint, expected) = (Checkpoint::Folder(golden("resnet")), expected("resnet"));
    for (name, mode, tolerance) in
        [("f32", Mode::F32, 1e-4), ("bf16", Mode::Bf16, 5e-2), ("balanced", Mode::Balanced, 1e-4)]
    {
        let model =
            ResNet::load(&Config::read(&checkpoint).unwrap(), &checkpoint.weights().unwrap(), mode);
        let logits = model.unwrap().logits(expected("images")).unwrap();
        assert_near(&format!("{name} logits"), &values(&logits), &expected("logits"), tolerance);
    }
}

#[test]
fn a_training_step_gives_pytorch_s_loss_gradients_and_running_statistics() {
    let expected = expected("inception");
    let mut network =
        Inception::new(values(&expected("width"))[0] as usize, &mut fastrand::Rng::with_seed(0))
            .unwrap();
    for (index, parameter) in network.parameters().enumerate() {
        parameter.value = expected(&format!("value.{index}"));
    }
    let (pixels, labels) = (values(&expected("pixels")), values(&expected("labels")));
    let (images, labels) =
        (training::images(&pixels).unwrap(), Vec::from_iter(labels.iter().map(|&it| it as u8)));
    assert_near("loss", &[network.learn(&images, &labels).unwrap()], &expected("loss"), 1e-4);
    for (index, parameter) in network.parameters().enumerate() {
        let name = format!("gradient.{index}");
        assert_near(&name, &values(&parameter.gradient), &expected(&name), 1e-4);
    }
    assert_near(
        "predictions",
        &values(&network.predict(&images).unwrap()),
        &expected("predictions"),
        1e-4,
    );
}
