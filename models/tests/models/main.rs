//! The models against PyTorch's results, and the program as users run it.

mod calibration;
mod commands;
mod decoding;
mod download;
mod generate;
mod golden;
mod photos;
mod pipelines;
mod precisions;
mod sampling;
mod sentences;
mod support;
