//! Each command on small files, sound and damaged. Nothing is downloaded.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use image::{Rgb, RgbImage};
use tempfile::{TempDir, tempdir};

use crate::support::*;

pub fn save_photo(path: &Path) {
    let mut random = fastrand::Rng::with_seed(0);
    RgbImage::from_fn(80, 60, |x, _| Rgb([x as u8, random.u8(..), 99])).save(path).unwrap();
}

#[test]
fn classify_prints_five_labels_from_the_likeliest() {
    let folder = copy_of(&tiny("resnet"));
    let photo = folder.path().join("a photo.jpg");
    save_photo(&photo);
    let output =
        output_of(&["classify", "--weights", text(folder.path()), text(&photo), text(&photo)]);
    let lines = Vec::from_iter(output.lines());
    assert_eq!((lines.len(), lines[0], &lines[..6]), (12, text(&photo), &lines[6..]));
    let percent =
        |line: &&str| line.trim().split_once("%  class ").unwrap().0.parse::<f32>().unwrap();
    assert!(lines[1..6].iter().map(percent).rev().is_sorted(), "{output}");
}

#[test]
fn classify_takes_the_images_of_a_folder_by_name_or_none_if_one_is_bad() {
    let (folder, weights) = (tempdir().unwrap(), tiny("resnet"));
    let command = ["classify", "--weights", text(&weights), text(folder.path())];
    write(&folder.path().join("b/notes.txt"), "no image");
    write(&folder.path().join("._a.jpg"), "no image");
    assert_fails(&command, &["has no JPEG"]);

    let names = (10..27).map(|number| format!("a{number}.png")).chain(["b/c.JPG".into()]);
    let paths = Vec::from_iter(names.map(|name| folder.path().join(name)));
    paths.iter().for_each(|path| save_photo(path));
    let (output, notes) = streams(run(&command));
    assert_eq!(output, streams(program(&command[..3]).args(&paths).output().unwrap()).0);
    assert!(notes.contains("skipped: 1, such as") && notes.contains("notes.txt"), "{notes}");

    cut(&paths[17]);
    assert_fails(&command, &["c.JPG", "cut short"]);
}

#[test]
fn an_image_that_cannot_be_read_is_named() {
    let (folder, weights) = (tempdir().unwrap(), tiny("resnet"));
    let paths =
        ["missing.png", "text.png", "cut.png", "cut.jpg"].map(|name| folder.path().join(name));
    fs::write(&paths[1], "<html>").unwrap();
    for path in &paths[2..] {
        save_photo(path);
        cut(path);
    }
    for path in &paths {
        assert_fails(
            &["classify", "--weights", text(&weights), text(path)],
            &["cannot read the image", text(path)],
        );
    }
}

#[test]
fn a_missing_or_cut_file_of_a_model_is_named() {
    for (file, cause) in [
        ("model.safetensors", "cut short"),
        ("tokenizer.json", "cut short"),
        ("config.json", "EOF"),
        ("1_Pooling/config.json", "EOF"),
    ] {
        let folder = copy_of(&tiny("minilm"));
        let (path, command) =
            (folder.path().join(file), ["embed", "--weights", text(folder.path()), "a cat"]);
        cut(&path);
        assert_fails(&command, &[text(&path), cause]);
        fs::remove_file(&path).unwrap();
        assert_fails(&command, &[text(&path), "No such file"]);
    }
}

#[test]
fn weights_that_do_not_fit_their_configuration_are_named() {
    for (from, to, cause) in [
        (
            "\"intermediate_size\": 20",
            "\"intermediate_size\": 21",
            "has the shape [20, 12], not [21, 12]",
        ),
        ("\"num_hidden_layers\": 2", "\"num_hidden_layers\": 3", "has no tensor encoder.layer.2"),
        ("\"num_attention_heads\": 3", "\"num_attention_heads\": 0", "0 heads cannot share 12"),
    ] {
        let folder = copy_of(&tiny("minilm"));
        let path = folder.path().join("config.json");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
        assert_fails(&["embed", "--weights", text(folder.path()), "a cat"], &[cause]);
    }
    assert_fails(
        &["embed", "--weights", text(&tiny("resnet")), "a cat"],
        &["its model_type is \"resnet\""],
    );
}

/// Two classes, which are dark and light. The training set is packed, and the test set is not.
fn data_set(count: usize) -> TempDir {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let labels = Vec::from_iter((0..count).map(|image| image as u8 % 2 * 7));
    let pixels =
        Vec::from_iter((0..count * 784).map(|at| labels[at / 784] * 20 + random.u8(..100)));
    for (name, header, data) in [
        ("images-idx3", &[0x803, count, 28, 28][..], pixels),
        ("labels-idx1", &[0x801, count], labels),
    ] {
        let bytes =
            Vec::from_iter(header.iter().flat_map(|&word| (word as u32).to_be_bytes()).chain(data));
        fs::write(folder.path().join(format!("t10k-{name}-ubyte")), &bytes).unwrap();
        let packed =
            fs::File::create(folder.path().join(format!("train-{name}-ubyte.gz"))).unwrap();
        GzEncoder::new(packed, flate2::Compression::fast()).write_all(&bytes).unwrap();
    }
    folder
}

#[test]
fn train_shows_its_progress_and_takes_a_last_batch_of_one() {
    let output = run(&["train", "--data", text(data_set(65).path())]);
    let [progress, result] =
        [&output.stderr, &output.stdout].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(progress.contains("65 of 65 images: loss ") && !progress.contains("NaN"), "{output:?}");
    assert!(output.status.success() && result.starts_with("test accuracy: "), "{output:?}");
}

#[test]
fn a_damaged_data_set_is_named() {
    for (file, cause) in [
        ("train-images-idx3-ubyte.gz", "cut short"),
        ("t10k-images-idx3-ubyte", "should hold 4 items, but has 2"),
    ] {
        let folder = data_set(4);
        let (path, command) = (folder.path().join(file), ["train", "--data", text(folder.path())]);
        cut(&path);
        assert_fails(&command, &[text(&path), cause]);
        fs::remove_file(&path).unwrap();
        assert_fails(&command, &[file, "dataset-fashion-mnist"]);
    }
    assert_fails(&["train", "--data", text(data_set(0).path())], &["has no train images"]);
}

#[test]
fn a_baseline_that_could_never_fail_is_refused() {
    let folder = tempdir().unwrap();
    let (path, threads) =
        (folder.path().join("before.json"), onednn::Context::global().unwrap().threads());
    for (version, threads, cause) in [
        (1, threads, "no time for inception-64"),
        (1, 999, "on 999 threads"),
        (2, threads, "format version is 2"),
    ] {
        fs::write(
            &path,
            format!(r#"{{"format_version": {version}, "threads": {threads}, "cases": {{}}}}"#),
        )
        .unwrap();
        assert_fails(&["bench", "inception-64", "--baseline", text(&path)], &[cause]);
    }
}

#[test]
fn a_benchmark_whose_reader_has_left_does_not_pass() {
    let (_, writer) = std::io::pipe().unwrap();
    let output = program(&["bench", "inception-64"]).stdout(writer).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("pipe"), "{output:?}");
}
