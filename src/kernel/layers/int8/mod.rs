//! The kernels for tensors of u8 and i8 with given scales and zero points.
//!
//! `products`, `groups` and `lanes` find exact sums over the `windows` of x, and `finish` turns those into y. Its steps are
//! those of oneDNN's generated code, in the same order and on the same `tables`, so that every CPU gives the same results.

mod bytes;
mod copies;
mod depthwise;
mod finish;
mod group_layout;
mod groups;
mod lanes;
mod pairs;
mod panels;
mod products;
mod rescale;
mod tables;
mod windows;

pub(super) use bytes::store_rounded;
pub(crate) use depthwise::Depthwise3x3;
pub(crate) use finish::Finish;
pub(crate) use group_layout::GroupLayout;
pub(crate) use groups::NarrowGroups;
pub(crate) use lanes::{LaneFold, LaneWindows};
pub(crate) use panels::{PanelPacking, QUAD};
pub(crate) use products::{BatchAxis, Products};
pub(crate) use rescale::Rescale;
pub(crate) use tables::{ChannelTable, Constant, ScaleSlot, Tables};
pub(crate) use windows::Windows;

/// An i32 holds this many products of 255 by 255.
const MAX_EXACT_TERMS: usize = 1 << 15;
