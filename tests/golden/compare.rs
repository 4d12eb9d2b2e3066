//! What it means for a result to agree with a golden value.

use std::fmt;
use std::iter::zip;

use onednn::{Backend, Context, DataType, Result};
use onednn_catalog::Array;

use crate::case::Case;
use crate::floats::{is_same, round};
use crate::run::{DX_FROM_Y, Runner};

/// One element of a result.
pub struct Outcome<'a> {
    pub case: &'a Case,
    pub data_type: DataType,
    pub backend: Backend,
    pub result: String,
    pub index: usize,
    pub got: f64,
    pub want: f64,
}

/// Runs a case, and returns the elements that do not agree with its results.
pub fn mismatches<'a>(
    case: &'a Case,
    data_type: DataType,
    context: &Context,
) -> Result<Vec<Outcome<'a>>> {
    let results = Runner::new(case, data_type, context).run_all()?;
    Ok(mismatches_in(&results, case, data_type, context.backend()))
}

/// A result may come more than once, if there are several ways to get it.
pub fn mismatches_in<'a>(
    results: &[(String, Array)],
    case: &'a Case,
    data_type: DataType,
    backend: Backend,
) -> Vec<Outcome<'a>> {
    for name in case.results.keys() {
        assert!(results.iter().any(|(other, _)| other == name), "{}: no {name}", case.title);
    }
    let mut found = Vec::new();
    for (name, array) in results {
        let golden = &case.results[if name == DX_FROM_Y { "dx" } else { name }];
        assert_eq!(array.dims, golden.dims, "{}: {name}", case.title);
        for (index, (&got, &want)) in zip(&array.values, &golden.values).enumerate() {
            let outcome =
                Outcome { case, data_type, backend, result: name.clone(), index, got, want };
            // A spoilt softmax lane promises one NaN, not all.
            let is_spoilt = case.is_softmax() && want.is_nan() && row_holds_nan(array, index);
            if !is_spoilt && !outcome.is(want) {
                found.push(outcome);
            }
        }
    }
    found
}

fn row_holds_nan(array: &Array, index: usize) -> bool {
    let len = array.dims[array.dims.len() - 1];
    array.values[index - index % len..][..len].iter().any(|value| value.is_nan())
}

impl Outcome<'_> {
    /// The element of an input at the same place.
    pub fn input(&self, name: &str) -> f64 {
        self.case.inputs[name].values[self.index]
    }

    /// Whether the element is one rounding of a value within the tolerance of `want`.
    pub fn is(&self, want: f64) -> bool {
        let slack = match (self.case.operator, &*self.result) {
            ("concat" | "stack" | "split" | "top_k" | "argmax", _) => {
                return is_same(self.got, want);
            }
            _ if !want.is_finite() => return is_same(self.got, want),
            // The inputs are so coarse that the arithmetic is exact.
            ("relu" | "leaky_relu" | "prelu" | "sum" | "embedding", _) => 0.0,
            ("softmax", "y") => self.tolerance() * want,
            _ => self.tolerance() * want.abs().max(1.0),
        };
        let [low, high] = [want - slack, want + slack].map(|end| round(end, self.data_type));
        (low..=high).contains(&self.got)
    }

    fn tolerance(&self) -> f64 {
        match (self.case.operator, self.backend) {
            _ if self.data_type == DataType::F64 => 1e-14,
            // It may round each probability to bf16, and no input is above 1.
            ("attention", _) if self.data_type == DataType::Bf16 => 2_f64.powi(-8),
            // oneDNN's logarithm is coarse.
            ("log_softmax", Backend::OneDnn) => 1e-5,
            _ => 2e-6,
        }
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, data_type, backend, result, index, got, want } = self;
        write!(
            f,
            "{} in {data_type} on {backend:?}: {result}[{index}] is {got:?}, not {want:?}",
            case.title
        )
    }
}
