//! How `embed` reads its inputs, and runs many of them.

use std::fs::File;
use std::io::Read;
use std::process::{Output, Stdio};

use tempfile::tempdir;

use crate::support::*;

/// Runs in a folder whose `sentences.txt` has these bytes. They are also the standard input.
fn embed(inputs: &[&str], bytes: impl AsRef<[u8]>) -> Output {
    let folder = tempdir().unwrap();
    let path = folder.path().join("sentences.txt");
    write(&path, bytes);
    let mut command = program(&["embed", "--weights", text(&tiny("minilm"))]);
    command.args(inputs).current_dir(&folder).stdin(File::open(path).unwrap()).output().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// Sentences of 1 to 30 words in no order, of which the longer ones are cut.
fn random_sentences(count: usize) -> Vec<String> {
    let (mut random, words) = (fastrand::Rng::with_seed(0), ["a", "the", "cat", "sat", "on"]);
    let mut sentence =
        || Vec::from_iter((0..random.usize(1..=30)).map(|_| words[random.usize(..words.len())]));
    (0..count).map(|_| sentence().join(" ")).collect()
}

#[test]
fn a_file_gives_the_vectors_of_its_lines_however_it_was_saved() {
    let (expected, _) = streams(embed(&["a café", "the dog sat"], ""));
    for bytes in [
        "a café\nthe dog sat\n".into(),
        "a café\nthe dog sat".into(),
        "\u{feff}a café\r\nthe dog sat\r\n".into(),
        "a café\rthe dog sat\r".into(),
        "\n a café\t\n \nthe dog sat\n\n".into(),
        utf16("\u{feff}a café\r\nthe dog sat\r\n", u16::to_le_bytes),
        utf16("\u{feff}a café\nthe dog sat", u16::to_be_bytes),
    ] {
        for input in ["sentences.txt", "-"] {
            assert_eq!(streams(embed(&[input], &bytes)).0, expected, "{input}: {bytes:?}");
        }
    }
    assert_eq!(streams(embed(&["a café", "-"], "the dog sat")).0, expected);
}

#[test]
fn a_file_that_is_missing_empty_or_not_text_is_named() {
    for (bytes, cause) in [
        (b"a cat\ncaf\xe9\n".to_vec(), "line 2 is not UTF-8"),
        (utf16("a cat", u16::to_le_bytes), "line 1 has a NUL"),
        (b" \n".to_vec(), "has no sentences"),
    ] {
        assert_failed(embed(&["sentences.txt"], bytes), &["sentences.txt", cause]);
    }
    for input in ["sentneces.txt", "."] {
        assert_failed(embed(&[input], ""), &[&format!("cannot read {input}"), "--literal"]);
    }
}

#[test]
fn literal_embeds_the_name_of_a_file() {
    let (name, _) = streams(embed(&["--literal", "sentences.txt"], "a cat"));
    assert_eq!(name, streams(embed(&["-"], "sentences.txt")).0);
}

#[test]
fn notes_name_the_lines_that_are_blank_or_cut() {
    let [longest, too_long] = [20, 21].map(|words| "cat ".repeat(words));
    let (output, notes) = streams(embed(&["sentences.txt"], format!("{longest}\n\n{too_long}")));
    let (first, second) = output.split_once('\n').unwrap();
    assert_near("the cut sentence", &numbers(second), &numbers(first), 1e-5);
    assert!(notes.contains("sentences.txt has 1, from line 2"), "{notes}");
    assert!(notes.contains("line 3 of sentences.txt was cut from 23 tokens to 22"), "{notes}");
    assert!(!notes.contains("line 1"), "{notes}");
}

#[test]
fn many_chunks_keep_the_order_of_the_input() {
    let sentences = random_sentences(300);
    let (output, notes) = streams(embed(&["-"], sentences.join("\n")));
    let vectors = Vec::from_iter(output.lines());
    assert_eq!(vectors.len(), sentences.len());
    for index in (0..sentences.len()).step_by(23) {
        let (alone, _) = streams(embed(&[&sentences[index]], ""));
        assert_near(&sentences[index], &numbers(vectors[index]), &numbers(&alone), 1e-5);
    }
    let cuts = sentences.iter().filter(|sentence| sentence.split(' ').count() > 20).count();
    assert!(notes.contains(&format!("in all, {cuts} of 300 sentences were cut")), "{notes}");
}

/// The peak bytes of a run, without those of its text and vectors.
fn working_memory(count: usize) -> usize {
    let folder = copy_of(&tiny("minilm"));
    let (path, lines) = (folder.path().join("sentences.txt"), random_sentences(count).join("\n"));
    write(&path, &lines);
    let mut command = program(&["embed", "--weights", text(folder.path()), text(&path)]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The first byte comes when all vectors are made, and the full pipe then keeps the process alive.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let peak = memory_of(&child, "VmHWM").unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
    peak - lines.len() - count * size_of::<[f32; 12]>()
}

#[test]
#[ignore = "is slow in an unoptimised build, so .ci/models runs it"]
fn memory_grows_only_by_the_text_and_the_vectors() {
    // Each shape of chunk has plans of its own, and it takes some thousands of sentences to meet them all.
    let [few, many] = [10_000, 200_000].map(working_memory);
    println!("10,000 sentences work in {} KiB, and 200,000 in {} KiB", few >> 10, many >> 10);
    // The margin covers the 4 bytes of each sentence's length, and the allocator's slack.
    assert!(many < few + (2 << 20));
}
