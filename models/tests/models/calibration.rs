//! ResNet in int8: its accuracy on images that did not calibrate it, and its table of scales.

use std::path::{Path, PathBuf};

use onednn::TensorRef;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::classify::preprocessor::Preprocessor;
use onednn_models::classify::{self, photo};
use onednn_models::precision::Precision;
use onednn_models::resnet::Config;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::commands::save_photo;
use crate::support::*;

fn assert_logits_keep_their_direction(
    model: &Path,
    photos: &[PathBuf],
    scales: Option<&Path>,
    least: f32,
) {
    let checkpoint = Checkpoint::Folder(model.into());
    let config = Config::read(&checkpoint).unwrap();
    let preprocessor = Preprocessor::read(&checkpoint).unwrap();
    let pixels = photos.iter().flat_map(|path| preprocessor.apply(&photo::read(path).unwrap()));
    let pixels = Vec::from_iter(pixels);
    let images = TensorRef::with_layout(&pixels, preprocessor.layout(photos.len()).unwrap());
    let images = images.unwrap();
    let [in_int8, in_f32] = [Precision::Int8, Precision::F32].map(|precision| {
        let model = classify::load(&checkpoint, &config, &preprocessor, precision, scales).unwrap();
        let logits = values(&model.logits(images).unwrap());
        Vec::from_iter(logits.chunks(config.id2label.len()).map(centred))
    });
    assert_aligned(&format!("logits by the scales {scales:?}"), &in_int8, &in_f32, least);
}

fn centred(logits: &[f32]) -> Vec<f32> {
    let mean = logits.iter().sum::<f32>() / logits.len() as f32;
    logits.iter().map(|logit| logit - mean).collect()
}

#[test]
fn int8_keeps_the_logits_of_other_images() {
    let (model, folder) = (tiny("resnet"), tempdir().unwrap());
    save_photo(&folder.path().join("a.png"));
    std::fs::copy(model.join("0.png"), folder.path().join("b.png")).unwrap();
    assert_logits_keep_their_direction(&model, &[model.join("1.png")], Some(folder.path()), 0.995);
}

#[test]
#[ignore = "needs the real ResNet-50 and photos, which .ci/models saves"]
fn int8_keeps_the_logits_of_held_out_photos() {
    let mut photos = Vec::from_iter(files_in(&golden("photos").join("held-out")));
    photos.sort();
    for scales in [None, Some(golden("photos").join("calibration"))] {
        assert_logits_keep_their_direction(&golden("resnet"), &photos, scales.as_deref(), 0.98);
    }
}

/// A folder with a photo, and the tiny model's table for it.
fn calibrated() -> (TempDir, String) {
    let folder = tempdir().unwrap();
    save_photo(&folder.path().join("a.png"));
    let table = output_of(&["calibrate", "--weights", text(&tiny("resnet")), text(folder.path())]);
    (folder, table)
}

fn classify_by(model: &Path, scales: Option<&Path>) -> std::process::Output {
    let mut command = program(&["classify", "--int8", "--weights", text(model)]);
    command.args(scales.into_iter().flat_map(|path| ["--scales", text(path)]));
    command.arg(tiny("resnet").join("0.png")).output().unwrap()
}

#[test]
fn a_saved_table_gives_the_labels_of_its_folder() {
    let ((folder, table), model) = (calibrated(), tiny("resnet"));
    let (expected, _) = streams(classify_by(&model, Some(folder.path())));
    let path = folder.path().join("table.json");
    // Windows PowerShell redirects to UTF-16.
    let in_utf16 = format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [table.into_bytes(), in_utf16] {
        write(&path, bytes);
        assert_eq!(streams(classify_by(&model, Some(&path))).0, expected);
    }
}

#[test]
fn a_table_that_does_not_fit_is_refused() {
    let ((folder, table), model) = (calibrated(), tiny("resnet"));
    assert_failed(classify_by(&model, None), &["table of ResNet-50", "other weights", "--scales"]);
    let (path, stem) = (folder.path().join("table.json"), "resnet.embedder.embedder");
    for (field, value, cause) in [
        ("weights_crc32", json!(1), "made for other weights"),
        ("limits", json!({}), "has no limit for resnet."),
        ("limits", json!({stem: 0}), "is 0, not above 0"),
        ("limits", json!({stem: "1,5"}), "expected f32"),
        ("limit", json!(1), "unknown field"),
    ] {
        let mut changed: Value = serde_json::from_str(&table).unwrap();
        changed[field] = value;
        write(&path, changed.to_string());
        assert_failed(classify_by(&model, Some(&path)), &[cause]);
    }
    write(&path, table);
    let other = changed(&model, &json!({"preprocessor_config.json": {"image_std": 2.0}}));
    assert_failed(classify_by(other.path(), Some(&path)), &["table.json", "normalised in another"]);
    cut(&path);
    assert_failed(classify_by(&model, Some(&path)), &["table.json", "EOF"]);
}
