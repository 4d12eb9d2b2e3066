//! Reads the data files, whose format `README.md` describes.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Array {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

pub type Arrays = BTreeMap<String, Array>;

#[derive(Clone, Debug, Default)]
pub struct Case {
    /// The case's first line, which is unique in its file.
    pub title: &'static str,
    pub operator: &'static str,
    pub name: &'static str,
    pub parameters: BTreeMap<&'static str, f64>,
    pub inputs: Arrays,
    pub results: Arrays,
}

impl Case {
    pub fn is_softmax(&self) -> bool {
        self.operator.ends_with("softmax")
    }
}

pub fn read(file: &'static str) -> Vec<Case> {
    // Git may check the files out with CRLF, which `lines` allows for.
    let lines: Vec<_> = file.lines().filter(|line| !line.starts_with('#')).collect();
    let paragraphs = lines.split(|line| line.is_empty());
    let cases: Vec<_> = paragraphs.filter_map(case).collect();
    assert!(!cases.is_empty());
    cases
}

fn case(lines: &[&'static str]) -> Option<Case> {
    let (&title, arrays) = lines.split_first()?;
    let words: Vec<_> = title.split(' ').collect();
    let parameters = words[2..].iter().map(|word| word.split_once('=').unwrap());
    let marked = |mark| {
        let lines = arrays.iter().filter_map(|line| line.strip_prefix(mark));
        lines.map(array).collect()
    };
    Some(Case {
        title,
        operator: words[0],
        name: words[1],
        parameters: parameters.map(|(key, value)| (key, value.parse().unwrap())).collect(),
        inputs: marked("< "),
        results: marked("> "),
    })
}

fn array(line: &str) -> (String, Array) {
    let (name, rest) = line.split_once(" [").unwrap();
    let (dims, values) = rest.split_once(']').unwrap();
    let (dims, values) = (numbers(dims, ','), numbers(values, ' '));
    assert_eq!(values.len(), dims.iter().product(), "{line}");
    (name.into(), Array { dims, values })
}

pub fn numbers<T: FromStr<Err: Debug>>(text: &str, separator: char) -> Vec<T> {
    let words = text.split(separator).filter(|word| !word.is_empty());
    words.map(|word| word.parse().unwrap()).collect()
}
