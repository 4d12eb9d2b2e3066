//! The suites that the program holds.

pub struct BuiltIn {
    pub name: &'static str,
    /// What `--help` says of it.
    pub contents: &'static str,
    pub text: &'static str,
}

macro_rules! suites {
    ($($name:literal: $contents:literal,)*) => {
        &[$(BuiltIn {
            name: $name,
            contents: $contents,
            text: include_str!(concat!("../../suites/", $name, ".tsv")),
        }),*]
    };
}

/// The first is the default.
pub const BUILT_IN: &[BuiltIn] = suites! {
    "standard": "softmax, relu and concat on shapes from common models (the default)",
    "relative": "the cost of accumulation, masks, 16-bit types, formats and a second caller; needs 4 GB",
    "awkward": "tiny tensors, odd lengths, 3 columns, few long rows",
    "smooth": "the ten smooth activations in each pass, in f32 and bf16",
    "extras": "prelu, sum and reorder; the cost of a temperature, of working in place and of input values",
    "transformer": "the softmax of each form of attention; cross-entropy; biases, gates and other arithmetic",
    "situations": "pauses, busy neighbours and new dims",
    "layers": "layers of ResNet-50, MobileNet, ResNeXt and BERT, channels-last and packed",
    "layers-plain": "some of them with plain tensors and weights",
    "layers-memory": "norms, reductions and pooling in both layouts and every pass",
    "layers-awkward": "convolutions on one axis, depthwise ones and blurs, and batches of tiny matrices",
    "unet-yolo": "transposed convolutions, group norms, resizing, padding and more, in both layouts and every pass",
    "attention": "ViT, Whisper, BERT, a long causal prompt and decoding, in f32 and bf16",
    "tokens": "rotary embeddings, lookups, argmax, top-k and dropout",
    "few-rows": "linear layers of 1 to 4 rows on cold weights; with the peer read, needs 3 GB",
};
