//! A 3x3 convolution by Winograd's method F(2x2, 3x3), which oneDNN lacks on CPUs.
//!
//! A patch of 4x4 pixels of x gives 2x2 of y. The patch and the kernel each become 16 points, which multiply one by one,
//! so there are 16 products of matrices where the windows have 36.

mod convolution;
mod filters;

pub(crate) use convolution::WinogradConvolution;
pub(crate) use filters::WinogradFilters;

/// The points of a patch.
const POINTS: usize = 16;

/// The outputs that are multiplied together.
const PANEL: usize = 64;
