//! Reads the data files, whose format `README.md` describes.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

use onednn::DataType;
use onednn_catalog::{Array, Problem, Settings};
use onednn_test_support::operators::types_of;

use crate::floats::{FLOATS, is_same, round};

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
    pub fn problem(&self) -> Problem {
        self.known_problem().unwrap_or_else(|| panic!("the catalog cannot read {}", self.title))
    }

    /// A setting that is a list stands among the inputs.
    pub fn known_problem(&self) -> Option<Problem> {
        let mut settings = Settings::default();
        for (&name, &value) in &self.parameters {
            settings.values.insert(name.into(), vec![value]);
        }
        for (name, input) in &self.inputs {
            settings.values.insert(name.clone(), input.values.clone());
            settings.dims.insert(name.clone(), input.dims.clone());
        }
        Problem::named(self.operator, &settings)
    }

    /// Those of the operator's float types that hold the inputs exactly.
    pub fn data_types(&self) -> impl Iterator<Item = DataType> {
        let fits = |&data_type: &DataType| {
            let mut values = self.inputs.values().flat_map(Array::iter);
            values.all(|value| is_same(round(value, data_type), value))
        };
        assert!(fits(&DataType::F32), "{} would run in f64 alone", self.title);
        let types = types_of(&self.problem().op);
        FLOATS.into_iter().filter(|float| types.contains(float)).filter(fits)
    }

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
