//! The classes of convolutions and products whose generated code the random tests have covered at length.
//!
//! Nothing else runs generated code, so a new generator or instruction set of oneDNN's is passed over
//! until it has been swept and listed. docs/onednn-faults.md has the fault behind each condition.

use super::window::WindowAxis;
use crate::DataType;
use crate::runtime::cpu::{IS_ARM, sve_bits};

/// How generated code multiplies narrow numbers.
#[derive(Clone, Copy, PartialEq)]
enum Instructions {
    /// One at a time, as f32.
    Single,
    /// Two neighbours along the sum at once. An odd one out is paired with whatever follows it, times 0.
    Pairs,
    /// AMX, which takes pairs too.
    Tiles,
    /// Four bytes at once, with VNNI. Without it, a pair of products saturates at 16 bits.
    Quads,
    /// AMX on bytes.
    TilesOfQuads,
}

/// Splits a name such as `brg_conv_bwd:avx2+brg_conv_fwd:avx2` into the generator that does the work
/// and its multiplier, if its instruction set was swept.
fn parse(implementation: &str, data_type: DataType) -> Option<(&str, Instructions)> {
    let (generator, instruction_set) = implementation.rsplit('+').next()?.split_once(':')?;
    let multiplier = match (instruction_set, data_type) {
        ("sse41" | "avx" | "avx2" | "jit" | "jit:f32", DataType::F32) => Instructions::Single,
        (_, DataType::U8 | DataType::I8) if !is_swept_version() => return None,
        ("avx2_vnni" | "avx512_core_vnni", DataType::U8 | DataType::I8) => Instructions::Quads,
        ("avx10_1_512_amx" | "avx512_core_amx", DataType::U8 | DataType::I8) => {
            Instructions::TilesOfQuads
        }
        (_, DataType::U8 | DataType::I8) => return None,
        ("avx512_core", _) | ("avx10_1_512" | "avx512_core_fp16", DataType::F16) => {
            Instructions::Single
        }
        ("avx512_core_bf16", DataType::Bf16) => Instructions::Pairs,
        ("avx10_1_512_amx" | "avx512_core_amx", DataType::Bf16) if is_swept_version() => {
            Instructions::Tiles
        }
        _ => return None,
    };
    Some((generator, multiplier))
}

/// Does the same on Arm, where only f32 was swept. Code for shorter vectors than the CPU's may take whole ones.
fn parse_on_arm(implementation: &str, data_type: DataType) -> Option<&str> {
    let (generator, instruction_set) = implementation.rsplit('+').next()?.split_once(':')?;
    let fits_vectors = matches!(
        (instruction_set, sve_bits()),
        ("asimd", _) | ("sve_128", 128) | ("sve_256", 256) | ("sve_512", 512)
    );
    (fits_vectors && data_type == DataType::F32 && is_swept_version()).then_some(generator)
}

/// An older oneDNN fills a short row of a tile from the next position, and so spreads its NaN. Its
/// products of mixed types, and of bytes, were not swept.
fn is_swept_version() -> bool {
    onednn_sys::Build::loaded().version() >= [3, 14, 0]
}

/// Whether a product's generated code reads a post-op's tensor of bf16 rightly, beside a result with this many channels
/// in a group. It would read a last, partial vector whole.
pub(crate) fn reads_bf16_beside(channels: usize) -> bool {
    channels.is_multiple_of(16) && !IS_ARM && is_swept_version()
}

pub(super) struct MatmulClass {
    /// That of the first factor.
    pub(super) data_type: DataType,
    /// Whether it multiplies f32 by weights of 16 bits.
    pub(super) has_narrow_weights: bool,
    pub(super) terms: usize,
}

impl MatmulClass {
    pub(super) fn is_swept(&self, implementation: &str) -> bool {
        match parse(implementation, self.data_type) {
            _ if self.has_narrow_weights && (IS_ARM || !is_swept_version()) => false,
            _ if IS_ARM => parse_on_arm(implementation, self.data_type) == Some("brg"),
            Some(("brg_matmul", Instructions::Tiles)) => self.terms.is_multiple_of(2),
            Some(("brg_matmul", Instructions::TilesOfQuads)) => self.terms.is_multiple_of(4),
            Some(("brg_matmul" | "gemm", _)) => true,
            _ => false,
        }
    }
}

pub(super) struct ConvolutionClass<'a> {
    pub(super) is_backward_weights: bool,
    /// Whether it is a convolution's dx, which is a deconvolution's forward pass.
    pub(super) is_data_gradient: bool,
    /// That of the factors.
    pub(super) data_type: DataType,
    pub(super) axes: &'a [WindowAxis],
    /// Whether it corrects sums of bytes for a zero point or a sign.
    pub(super) compensates: bool,
    pub(super) groups: usize,
    /// The channels of one group that a forward pass or dx sums over.
    pub(super) summed_channels: usize,
    pub(super) src_channels: usize,
    pub(super) is_src_blocked: bool,
    pub(super) are_weights_blocked: bool,
    /// The channels of one group of the result, if a post-op reads a tensor beside them.
    pub(super) channels_with_post_op: Option<usize>,
}

impl ConvolutionClass<'_> {
    pub(super) fn is_swept(&self, implementation: &str) -> bool {
        if IS_ARM {
            return parse_on_arm(implementation, self.data_type)
                .is_some_and(|generator| self.is_swept_on_arm(generator));
        }
        let Some((generator, multiplier)) = parse(implementation, self.data_type) else {
            return false;
        };
        self.all_axes(is_within_sweep)
            && !(implementation == "jit:avx512_core" && self.overreads_a_post_op())
            && match self.is_backward_weights {
                true => self.has_swept_backward_weights(generator, multiplier),
                false => self.has_swept_sums_over_channels(generator, multiplier),
            }
    }

    /// Arm's generators descend from those of x86, and have their faults in dw.
    fn is_swept_on_arm(&self, generator: &str) -> bool {
        let has_short_stride = |axis: &WindowAxis| axis.stride <= axis.kernel.clamp(2, 4);
        self.all_axes(|axis| is_usual(axis) && is_within_sweep(axis) && has_short_stride(axis))
            && self.are_weights_blocked
            && match generator {
                _ if self.is_backward_weights => {
                    self.axes.len() < 3
                        && self.has_swept_backward_weights(generator, Instructions::Single)
                }
                "brgconv" => !self.is_data_gradient,
                "jit" | "jit_1x1" | "jit_dw" => self.is_data_gradient,
                _ => false,
            }
    }

    fn all_axes(&self, holds: impl Fn(&WindowAxis) -> bool) -> bool {
        self.axes.iter().all(holds)
    }

    fn has_swept_sums_over_channels(&self, generator: &str, multiplier: Instructions) -> bool {
        let width = &self.axes[self.axes.len() - 1];
        match generator {
            "jit" | "jit_1x1" | "gemm" => self.data_type == DataType::F32,
            "jit_dw" => self.data_type != DataType::F16,
            "brdgmm_dw" if self.compensates && !self.all_axes(|axis| !axis.may_miss_input()) => {
                false
            }
            "brdgmm_dw" => width.kernel <= 9,
            "brgconv_strided" if !self.all_axes(is_within_input) => false,
            "brg_conv_fwd" if hides_its_padding(width) => false,
            "brg_conv_fwd" | "brgconv_1x1" | "brgconv_strided" => {
                let has_pairs = self.summed_channels.is_multiple_of(2);
                let skips_depth =
                    matches!(self.axes, [depth, _, _] if depth.input == 1 && depth.kernel > 1);
                match multiplier {
                    Instructions::Single => true,
                    Instructions::Quads | Instructions::TilesOfQuads => {
                        let corrects_rightly =
                            self.groups == 1 && multiplier == Instructions::Quads;
                        (corrects_rightly || !self.compensates)
                            && !skips_depth
                            && self.all_axes(|axis| !axis.may_miss_input())
                    }
                    Instructions::Pairs => has_pairs && !skips_depth,
                    Instructions::Tiles => {
                        // With few channels it takes several taps in one row of a tile, and pads that.
                        let fills_rows =
                            self.summed_channels >= 16 || self.all_axes(|axis| axis.kernel == 1);
                        has_pairs
                            && fills_rows
                            && !skips_depth
                            && self.all_axes(|axis| !axis.may_miss_input())
                    }
                }
            }
            _ => false,
        }
    }

    /// `jit` with AVX-512 takes vectors of 8 or 4 for groups that do not fill 16, but its post-ops still read 16.
    fn overreads_a_post_op(&self) -> bool {
        let fills_vectors = |channels: usize| channels.is_multiple_of(16);
        self.groups > 1
            && self.channels_with_post_op.is_some_and(|written| {
                !(fills_vectors(written) && fills_vectors(self.summed_channels))
            })
    }

    fn has_swept_backward_weights(&self, generator: &str, multiplier: Instructions) -> bool {
        let is_f32 = self.data_type == DataType::F32;
        let width = self.axes[self.axes.len() - 1].output();
        let suits_pairs =
            self.groups == 1 && self.all_axes(|axis| is_usual(axis) && axis.dilation == 1);
        match (generator, multiplier) {
            ("gemm", _) => is_f32,
            _ if !self.all_axes(is_within_input) => false,
            ("jit", _) => {
                let is_padded = |axis: &WindowAxis| axis.before.max(axis.after) > 1;
                let strides_in_depth =
                    matches!(self.axes, [depth, _, _] if depth.stride > 1 && is_padded(depth));
                is_f32
                    && !strides_in_depth
                    && self.all_axes(|axis| axis.stride == 1 || axis.before <= 8)
            }
            ("jit_1x1", _) => {
                let is_dense = self.all_axes(|axis| axis.stride == 1);
                is_f32 && (is_dense || self.is_src_blocked || self.src_channels >= 16)
            }
            ("jit_dw", _) => is_f32 || !self.is_src_blocked || self.groups.is_multiple_of(16),
            ("jit_bf16", Instructions::Pairs) => suits_pairs && width.is_multiple_of(2),
            // It cuts a row into equal runs of up to 32 positions, and pads one that does not divide.
            ("brgconv_bwd_w", Instructions::Tiles) => {
                let is_even = width.is_multiple_of(2 * width.div_ceil(32));
                suits_pairs && is_even && self.axes.len() > 1 && self.src_channels >= 32
            }
            _ => false,
        }
    }
}

fn is_within_sweep(axis: &WindowAxis) -> bool {
    axis.kernel <= 128
        && axis.stride <= 32
        && axis.dilation <= 512
        && axis.before.max(axis.after) <= (axis.span() + 8).max(40)
}

/// Whether the windows leave as much of the input's end unread as they have padding before it.
fn hides_its_padding(axis: &WindowAxis) -> bool {
    axis.before > 0 && (axis.output() - 1) * axis.stride + axis.span() == axis.input
}

/// Short windows count too, since small images are common.
fn is_within_input(axis: &WindowAxis) -> bool {
    axis.span() <= axis.input.max(7)
}

/// Whether it is a window as networks have them: short, within the input, and padded by half at most.
fn is_usual(axis: &WindowAxis) -> bool {
    axis.kernel <= 7 && axis.span() <= axis.input && axis.before.max(axis.after) <= axis.span() / 2
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::primitive::Window;

    /// Few machines have these instructions, so the rules are tested without them.
    #[test]
    fn pairs_are_trusted_only_where_each_has_two_terms() {
        let matmul = |terms| {
            MatmulClass { data_type: DataType::Bf16, has_narrow_weights: false, terms }
                .is_swept("brg_matmul:avx10_1_512_amx")
        };
        assert_eq!([512, 513].map(matmul), [is_swept_version(), false]);

        let convolution = |implementation, summed_channels, depth| {
            let axes =
                Window::default().padding(&[1]).axes(&[depth, 4, 4], &[3; 3], false).unwrap();
            let class = ConvolutionClass {
                is_backward_weights: false,
                is_data_gradient: false,
                data_type: DataType::Bf16,
                axes: &axes,
                compensates: false,
                groups: 2,
                summed_channels,
                src_channels: 2 * summed_channels,
                is_src_blocked: false,
                are_weights_blocked: true,
                channels_with_post_op: None,
            };
            class.is_swept(implementation)
        };
        for (name, is_swept) in [
            ("brg_conv_fwd:avx512_core_bf16", true),
            ("brg_conv_fwd:avx10_1_512_amx", is_swept_version()),
        ] {
            let found = [(16, 4), (17, 4), (16, 1)]
                .map(|(channels, depth)| convolution(name, channels, depth));
            assert_eq!(found, [is_swept, false, false], "{name}");
        }
        assert!(!convolution("brg_conv_fwd:avx10_2_512", 4, 4));
        assert!(!convolution("a_later_generator:avx512_core_bf16", 4, 4));
    }
}
