//! A folder's settings give what its Python pipeline gives, or an error that names them.

use std::fs;
use std::iter::zip;

use onednn_models::checkpoint::Checkpoint;
use onednn_models::classify::photo;
use onednn_models::classify::preprocessor::Preprocessor;
use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Deserialize)]
struct Classified {
    labels: Vec<(String, f32)>,
    step: usize,
    pixels: Vec<f32>,
}

fn assert_embeds_as_sentence_transformers(model: &str) {
    for Case { changes, inputs, results } in cases::<Vec<f32>>(model) {
        let folder = changed(&golden(model), &changes);
        let mut command = program(&["embed", "--weights", text(folder.path())]);
        let (output, _) = streams(command.args(inputs).output().unwrap());
        assert_eq!(output.lines().count(), results.len());
        assert_near(&format!("{model} {changes}"), &numbers(&output), &results.concat(), 1e-4);
    }
}

#[test]
fn embed_gives_the_vectors_of_sentence_transformers() {
    assert_embeds_as_sentence_transformers("minilm");
}

#[test]
#[ignore = "needs the real models, which .ci/models saves"]
fn other_published_encoders_give_the_vectors_of_sentence_transformers() {
    ["minilm-l12", "e5", "bert"].into_iter().for_each(assert_embeds_as_sentence_transformers);
}

#[test]
#[ignore = "downloads the real model, and needs the results that .ci/models saves"]
fn the_downloaded_encoder_gives_the_vectors_of_sentence_transformers() {
    let (case, home) = (cases::<Vec<f32>>("minilm").remove(0), tempfile::tempdir().unwrap());
    let mut command = program(&["embed"]);
    command.args(case.inputs).env("HF_HOME", home.path());
    let (output, notes) = streams(command.output().unwrap());
    assert_near("the download", &numbers(&output), &case.results.concat(), 1e-4);
    assert!(notes.contains("sentence 7 was cut from") && notes.contains("to 256"), "{notes}");
}

#[test]
fn classify_gives_the_pixels_and_the_labels_of_transformers() {
    for Case { changes, inputs, results } in cases::<Classified>("resnet") {
        let folder = changed(&golden("resnet"), &changes);
        let preprocessor = Preprocessor::read(&Checkpoint::Folder(folder.path().into())).unwrap();
        for (input, expected) in zip(inputs, results) {
            let path = folder.path().join(input);
            let pixels = preprocessor.apply(&photo::read(&path).unwrap());
            let sample = Vec::from_iter(pixels.into_iter().step_by(expected.step));
            assert_near(&format!("pixels {changes}"), &sample, &expected.pixels, 1e-6);

            let output = output_of(&["classify", "--weights", text(folder.path()), text(&path)]);
            let lines = output.lines().skip(1).map(|line| line.trim().split_once("%  ").unwrap());
            assert_eq!(lines.clone().count(), expected.labels.len());
            for ((percent, label), (expected_label, score)) in zip(lines, &expected.labels) {
                let error = (percent.parse::<f32>().unwrap() - 100.0 * score).abs();
                println!("{label} is off by {error:.3} points");
                assert!(label == expected_label && error < 0.01, "{changes}: {output}");
            }
        }
    }
}

#[test]
fn a_folder_without_a_preprocessor_gets_that_of_resnet_50_and_a_note() {
    let [missing, explicit] = [
        Value::Null,
        json!({"size": 224, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}),
    ]
    .map(|settings| {
        let folder = changed(&tiny("resnet"), &json!({"preprocessor_config.json": settings}));
        let photo = tiny("resnet").join("0.png");
        streams(run(&["classify", "--weights", text(folder.path()), text(&photo)]))
    });
    assert_eq!(missing.0, explicit.0);
    assert!(missing.1.contains("no preprocessor_config.json") && explicit.1.is_empty());
}

#[test]
fn the_tensor_names_of_the_original_bert_give_the_same_vectors() {
    let (original, folder) = (tiny("minilm"), copy_of(&tiny("minilm")));
    let bytes = fs::read(original.join("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let renamed = tensors.map(|(name, tensor)| {
        let name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        (format!("bert.{name}"), tensor)
    });
    write(&folder.path().join("model.safetensors"), safetensors::serialize(renamed, None).unwrap());
    let embed = |folder| output_of(&["embed", "--weights", text(folder), "a cat"]);
    assert_eq!(embed(folder.path()), embed(&original));
}

/// Sets each setting of each file alone, and expects an error with the setting's name.
fn assert_each_is_refused([command, model, input]: [&str; 3], files: Value) {
    for (file, settings) in files.as_object().unwrap() {
        for (name, value) in settings.as_object().unwrap() {
            let folder = changed(&tiny(model), &json!({file: {name: value}}));
            assert_fails(&[command, "--weights", text(folder.path()), input], &[name]);
        }
    }
}

#[test]
fn embed_names_each_setting_that_it_cannot_follow() {
    let files = json!({
        "config.json": {
            "model_type": "roberta", "hidden_act": "relu", "is_decoder": true,
            "position_embedding_type": "relative_key", "tokenizer_class": "BertJapaneseTokenizer",
        },
        "1_Pooling/config.json": {
            "pooling_mode": "median", "pooling_mode_new": true, "word_embedding_dimension": 13,
        },
        "2_Normalize/config.json": {"module_input_name": "token_embeddings"},
        "sentence_bert_config.json": {
            "max_seq_length": 25, "do_lower_case": "yes", "transformer_task": "fill-mask",
            "tokenizer_args": {"model_max_length": 4}, "from_the_future": 1,
        },
        "config_sentence_transformers.json": {
            "default_prompt_name": "passage", "model_type": "SparseEncoder", "truncate_dim": 0,
        },
        "tokenizer_config.json": {
            "padding_side": "left", "cls_token": "<s>", "additional_special_tokens": ["cat"],
            "split_special_tokens": true, "truncation_side": "middle",
        },
        "special_tokens_map.json": {"sep_token": {"content": "</s>"}},
        "added_tokens.json": {"[NEW]": 16},
    });
    assert_each_is_refused(["embed", "minilm", "a cat"], files);
}

#[test]
fn embed_names_a_module_that_it_lacks() {
    for class in ["sentence_transformers.models.Dense", "custom.Normalize"] {
        let classes = ["Transformer", "Pooling"].map(|it| format!("sentence_transformers.{it}"));
        let modules = [&classes[0], &classes[1], class].map(|it| json!({"path": "", "type": it}));
        let folder = changed(&tiny("minilm"), &json!({"modules.json": modules}));
        let name = class.trim_start_matches("sentence_transformers.models.");
        assert_fails(
            &["embed", "--weights", text(folder.path()), "a cat"],
            &["modules.json", name],
        );
    }
}

#[test]
fn classify_names_each_setting_that_it_cannot_follow() {
    let files = json!({
        "config.json": {
            "layer_type": "basic", "hidden_act": "gelu", "downsample_in_bottleneck": true,
            "num_channels": 1, "problem_type": "regression", "id2label": {"1": "one"},
        },
        "preprocessor_config.json": {
            "image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8},
            "crop_pct": 1.5, "resample": 0, "do_resize": false, "do_center_crop": true,
            "image_mean": [0.5, 0.5], "image_std": 0, "do_flip_channel_order": true,
        },
    });
    assert_each_is_refused(["classify", "resnet", text(&tiny("resnet").join("0.png"))], files);
}
