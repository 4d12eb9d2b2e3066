//! The rules for windows and padding, which the operators' rows choose from.

use std::iter::zip;

use anyhow::{Result, ensure};
use onednn_catalog::Slide;

use crate::case::Case;

/// The window along each spatial axis, with the length of x there.
fn along_x(case: &Case) -> impl Iterator<Item = (Slide, usize)> {
    zip(case.problem().op.slides(), case.x_dims()[2..].iter().copied())
}

pub fn check_fit(case: &Case) -> Result<()> {
    for (slide, input) in along_x(case) {
        let (span, padded) = (slide.span(), slide.padded(input));
        ensure!(
            span <= padded,
            "a window spans {span} positions, but x has {padded} with its padding"
        );
    }
    Ok(())
}

/// Libraries differ on a window that holds nothing but padding.
pub fn check_pooling(case: &Case) -> Result<()> {
    check_fit(case)?;
    for (slide @ Slide { before, after, dilation, .. }, input) in along_x(case) {
        let span = slide.span();
        ensure!(2 * before <= span, "the padding {before} is more than half of the kernel {span}");
        ensure!(after < span, "the end-padding {after} holds a whole kernel of {span}");
        ensure!(dilation <= input, "the dilation {dilation} steps over all of x");
    }
    Ok(())
}

pub fn check_transposed(case: &Case) -> Result<()> {
    for (axis, (slide, input)) in along_x(case).enumerate() {
        let extra = case.window.output_padding.as_ref().map_or(0, |sizes| sizes.along(axis));
        ensure!(
            extra < slide.stride.max(slide.dilation),
            "the output-padding {extra} must be below the stride or the dilation"
        );
        let reach = slide.reach(input - 1, 0) + slide.span() + extra;
        ensure!(slide.padded(0) < reach, "the padding leaves nothing of y");
    }
    Ok(())
}

pub fn check_padding(case: &Case) -> Result<()> {
    ensure!(case.window.given().next().is_some(), "{} needs a padding", case.op);
    Ok(())
}

pub fn check_reflection(case: &Case) -> Result<()> {
    let x = case.x_dims();
    for (name, sizes) in case.window.given() {
        let fits = zip(sizes.spread(x), &x[2..]).all(|(amount, &len)| amount < len);
        ensure!(fits, "the {name} {sizes} reflects more positions than x has");
    }
    check_padding(case)
}
