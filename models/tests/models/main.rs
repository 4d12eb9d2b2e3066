//! The models against PyTorch's results, and the program as users run it.

mod commands;
mod download;
mod golden;
mod photos;
mod pipelines;
mod sentences;
mod support;
