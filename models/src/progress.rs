//! The progress bar of every command.

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on standard error, which only a terminal shows. `counter` is a template of `indicatif`.
pub fn bar(len: u64, counter: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {counter}, {{eta}} left"));
    ProgressBar::new(len).with_style(style.expect("the counter is a valid template"))
}
