//! `python/golden.py` made the files. `MODELS_GOLDEN` names a folder with those of the real models.

use std::iter::zip;
use std::path::PathBuf;

use onednn::{DataType, Tensor};
use onednn_models::checkpoint::{Checkpoint, Weights, read};
use onednn_models::inception::Inception;
use onednn_models::resnet::{Config, ResNet};
use onednn_models::{photo, training};

use crate::commands::{output_of, tiny};

fn folder(model: &str) -> PathBuf {
    std::env::var_os("MODELS_GOLDEN").map_or(tiny(model), |real| PathBuf::from(real).join(model))
}

fn expected(model: &str) -> impl Fn(&str) -> Tensor {
    let file = Weights::open(&folder(model).join("expected.safetensors")).unwrap();
    move |name| file.get(name, file.dims(name).expect(name)).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.view().to_vec().unwrap()
}

/// The tolerance is a part of the largest value.
#[track_caller]
fn assert_near(name: &str, found: &[f32], expected: &Tensor, tolerance: f32) {
    let expected = values(expected);
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let error =
        zip(found, &expected).map(|(a, b)| (a - b).abs() / largest).max_by(f32::total_cmp).unwrap();
    println!("{name} is off by {error:.1e}");
    assert!(found.len() == expected.len() && error <= tolerance, "{name} is off by {error:e}");
}

#[test]
fn resnet_gives_pytorch_s_logits() {
    let (checkpoint, expected) = (Checkpoint::Folder(folder("resnet")), expected("resnet"));
    for (data_type, tolerance) in [(DataType::F32, 1e-4), (DataType::Bf16, 5e-2)] {
        let model = ResNet::load(
            &Config::read(&checkpoint).unwrap(),
            &checkpoint.weights().unwrap(),
            data_type,
        );
        let logits = model.unwrap().logits(&expected("images").view()).unwrap();
        assert_near(
            &format!("{data_type} logits"),
            &values(&logits),
            &expected("logits"),
            tolerance,
        );
    }
}

#[test]
#[ignore = "needs the real photos, which .ci/models saves"]
fn a_photo_is_prepared_as_by_transformers() {
    let images = expected("resnet")("images");
    for index in 0..images.dims()[0] {
        let found = photo::read(&folder("resnet").join(format!("{index}.png"))).unwrap();
        let image = images.view().narrow(0, index, 1).unwrap().permute(&[0, 2, 3, 1]).unwrap();
        let errors = zip(&found, image.to_vec::<f32>().unwrap()).map(|(a, b)| (a - b).abs());
        // Pillow rounds between its two passes. One step of a byte is 0.017.
        let mean = errors.sum::<f32>() / found.len() as f32;
        assert!(mean < 0.005, "{mean}");
    }
}

#[test]
fn embed_prints_pytorch_s_vectors_for_a_padded_batch_and_for_each_sentence_alone() {
    let (folder, expected) = (folder("minilm"), expected("minilm")("vectors"));
    let sentences: Vec<String> =
        serde_json::from_slice(&read(&folder.join("sentences.json")).unwrap()).unwrap();
    let embed = |sentences: &[String]| {
        let command = ["embed", "--weights", folder.to_str().unwrap()];
        output_of(&Vec::from_iter(command.into_iter().chain(sentences.iter().map(String::as_str))))
    };
    for output in [embed(&sentences), sentences.chunks(1).map(embed).collect()] {
        assert_eq!(output.lines().count(), sentences.len());
        let numbers =
            output.lines().flat_map(|line| line.split(' ')).map(|number| number.parse().unwrap());
        assert_near("vectors", &Vec::from_iter(numbers), &expected, 1e-4);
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
