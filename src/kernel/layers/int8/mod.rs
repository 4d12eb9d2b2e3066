//! The kernels for tensors of u8 and i8 with given scales and zero points.
//!
//! `products` and `lanes` find exact sums over the `windows` of x, and `finish` turns those into y. Its steps are those of
//! oneDNN's generated code, in the same order and on the same `tables`, so that every CPU gives the same results.

mod bytes;
mod finish;
mod lanes;
mod panels;
mod products;
mod rescale;
mod shares;
mod tables;
mod windows;

pub(crate) use finish::Finish;
pub(crate) use lanes::{LaneFold, LaneWindows};
pub(crate) use panels::{PanelPacking, QUAD};
pub(crate) use products::{BatchAxis, Products};
pub(crate) use rescale::Rescale;
pub(crate) use tables::{ChannelTable, Constant, ScaleSlot, Tables};
pub(crate) use windows::Windows;
