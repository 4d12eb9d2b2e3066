//! The named memory formats.

use std::fmt;

/// A common way to lay out a tensor without gaps. Dims keep their logical order, such as N, C, H, W,
/// in every format; all but `Plain` take axis 1 for the channels.
///
/// [`Layout`](crate::Layout) describes every other arrangement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Row-major: oneDNN's `nchw`.
    #[default]
    Plain,
    /// Channels vary fastest: `nwc`, `nhwc`, `ndhwc`.
    ChannelsLast,
    /// Channels in blocks of 8: `nCw8c`, `nChw8c`, `nCdhw8c`.
    Blocked8,
    /// Channels in blocks of 16: `nCw16c`, `nChw16c`, `nCdhw16c`.
    Blocked16,
}

impl Format {
    pub(super) const ALL: [Self; 4] =
        [Self::Plain, Self::ChannelsLast, Self::Blocked8, Self::Blocked16];
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plain => "plain",
            Self::ChannelsLast => "channels-last",
            Self::Blocked8 => "blocked8",
            Self::Blocked16 => "blocked16",
        })
    }
}
