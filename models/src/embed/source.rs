//! The sentences of one input: an argument, a file or standard input.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A single word with one of these endings is taken for a file even if there is none, so that a
/// mistyped name is an error and not a sentence.
const TEXT_EXTENSIONS: [&str; 7] = ["csv", "json", "jsonl", "md", "text", "tsv", "txt"];

pub enum Source {
    Argument { number: usize, sentence: String },
    Lines { name: String, text: String },
}

impl Source {
    /// Takes the argument as a sentence.
    pub fn literal(number: usize, argument: &OsStr) -> Result<Self> {
        let sentence = argument.to_str().with_context(|| format!("sentence {number} is not UTF-8"));
        Ok(Self::Argument { number, sentence: sentence?.to_owned() })
    }

    /// Reads standard input for `-`, and the file if the argument names one. Any other is a sentence.
    pub fn read(number: usize, argument: &OsStr) -> Result<Self> {
        let path = Path::new(argument);
        let (name, bytes) = if argument == "-" {
            let mut bytes = Vec::new();
            ("standard input".to_owned(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        } else if path.symlink_metadata().is_ok() || looks_like_a_text_file(path) {
            (path.display().to_string(), fs::read(path))
        } else {
            return Self::literal(number, argument);
        };
        let bytes = bytes
            .with_context(|| format!("cannot read {name} (`--literal` takes it as a sentence)"))?;
        let text = decode(&bytes).with_context(|| format!("cannot read {name}"))?;

        let mut blanks = numbered_lines(&text).filter(|(_, line)| line.is_empty());
        let first_blank = blanks.next().map(|(number, _)| number);
        let blanks = blanks.count() + usize::from(first_blank.is_some());
        let sentences = numbered_lines(&text).count() - blanks;
        ensure!(sentences > 0, "{name} has no sentences");
        eprintln!("sentences in {name}: {sentences}");
        if let Some(first) = first_blank {
            eprintln!(
                "note: blank lines get no vector, and {name} has {blanks}, from line {first}"
            );
        }
        Ok(Self::Lines { name, text })
    }

    /// Each sentence, after the number that `place` takes.
    pub fn sentences(&self) -> Box<dyn Iterator<Item = (usize, &str)> + '_> {
        match self {
            Self::Argument { number, sentence } => Box::new([(*number, &**sentence)].into_iter()),
            Self::Lines { text, .. } => {
                Box::new(numbered_lines(text).filter(|(_, line)| !line.is_empty()))
            }
        }
    }

    /// Tells the user where a sentence stands.
    pub fn place(&self, number: usize) -> String {
        match self {
            Self::Argument { .. } => format!("sentence {number}"),
            Self::Lines { name, .. } => format!("line {number} of {name}"),
        }
    }
}

fn looks_like_a_text_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    TEXT_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
        && !path.to_string_lossy().contains(char::is_whitespace)
}

/// The text is UTF-8, unless a byte-order mark says that it is UTF-16.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    for (number, line) in numbered_lines(&text) {
        // UTF-16 without its mark and binary files can be valid UTF-8, but they have NULs.
        ensure!(!line.contains('\0'), "line {number} has a NUL byte; save the file as UTF-8 text");
        ensure!(
            !(is_malformed && line.contains(char::REPLACEMENT_CHARACTER)),
            "line {number} is not {}; save the file as UTF-8 text",
            encoding.name()
        );
    }
    Ok(text.into_owned())
}

/// A line ends with LF, CRLF or CR, and the white space around it is dropped.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.split_terminator('\n').map(|line| line.trim_end_matches('\r'));
    (1..).zip(lines.flat_map(|line| line.split('\r')).map(str::trim))
}
