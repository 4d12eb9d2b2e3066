//! Layouts by name.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use once_cell::race::OnceBox;
use onednn_sys::{self as sys, dnnl_format_tag_t};

use super::layout::MemoryLayout;
use crate::primitive::ffi;
use crate::{Block, Error, MAX_RANK, Result};

/// The letters of the axes, in the order of a tensor's dims.
const AXES: &str = "abcdefghijkl";

/// The other alphabets that oneDNN spells tags in, each in the order of a tensor's dims.
const ALIASES: [&str; 14] = [
    "x", "nc", "ncw", "nchw", "ncdhw", "tn", "tnc", "oi", "oiw", "oihw", "oidhw", "goiw", "goihw",
    "goidhw",
];

/// Room for the longest of oneDNN's tags.
const CAPACITY: usize = 24;

/// oneDNN's tags, by name. A blocked descriptor can be made only from one of these.
fn onednn_tags() -> &'static HashMap<String, dnnl_format_tag_t> {
    static TAGS: OnceBox<HashMap<String, dnnl_format_tag_t>> = OnceBox::new();
    let named = (dnnl_format_tag_t::dnnl_a.0..dnnl_format_tag_t::dnnl_format_tag_last.0)
        .map(dnnl_format_tag_t)
        // SAFETY: oneDNN answers each of its values with a string literal.
        .map(|tag| (unsafe { ffi::text(sys::dnnl_fmt_tag2str(tag)) }, tag))
        // An older oneDNN's list ends sooner than the bindings', and it asserts on what follows.
        .take_while(|(name, _)| name != "format_tag_last");
    TAGS.get_or_init(|| Box::new(named.collect()))
}

/// The name of a layout without gaps.
///
/// The letters `a` to `l` stand for the axes, and are written from the outermost in memory to the
/// innermost. A capital marks a blocked axis, whose block follows at the end: in `aBcd8b`, eight
/// neighbours along axis 1 lie side by side.
///
/// Any order of up to 12 axes parses, as does each blocked tag of oneDNN. So do the spellings for
/// activations and weights.
///
/// ```
/// use onednn::primitive::FormatTag;
///
/// assert_eq!("acdb".parse(), Ok(FormatTag::NHWC));
/// assert_eq!("nChw8c".parse(), Ok(FormatTag::NCHW8C));
/// assert_eq!("OIhw8i8o".parse::<FormatTag>()?.to_string(), "ABcd8b8a");
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FormatTag {
    letters: [u8; CAPACITY],
    len: usize,
}

macro_rules! tags {
    ($($name:ident = $letters:literal, $meaning:literal;)*) => {$(
        #[doc = concat!("`", $letters, "`: ", $meaning, ".")]
        pub const $name: Self = Self::spelled($letters);
    )*};
}

impl FormatTag {
    tags! {
        ANY = "any", "for an output, or an input of a matmul or convolution, whose layout the primitive then chooses";
        A = "a", "a vector";
        AB = "ab", "a row-major matrix";
        BA = "ba", "a column-major matrix";
        ABC = "abc", "row-major, of rank 3";
        ABCD = "abcd", "row-major, of rank 4";
        ABCDE = "abcde", "row-major, of rank 5";
        NCW = "abc", "sequences, channels first";
        NWC = "acb", "sequences, channels last";
        NCW8C = "aBc8b", "sequences, channels in blocks of 8";
        NCW16C = "aBc16b", "sequences, channels in blocks of 16";
        NCHW = "abcd", "images, channels first";
        NHWC = "acdb", "images, channels last";
        NCHW8C = "aBcd8b", "images, channels in blocks of 8";
        NCHW16C = "aBcd16b", "images, channels in blocks of 16";
        NCDHW = "abcde", "volumes, channels first";
        NDHWC = "acdeb", "volumes, channels last";
        NCDHW8C = "aBcde8b", "volumes, channels in blocks of 8";
        NCDHW16C = "aBcde16b", "volumes, channels in blocks of 16";
    }

    /// `text` is a valid tag, and so no longer than `CAPACITY`.
    const fn spelled(text: &str) -> Self {
        let (mut letters, len) = ([0; CAPACITY], text.len());
        letters.split_at_mut(len).0.copy_from_slice(text.as_bytes());
        Self { letters, len }
    }

    /// A tag that gives this blocked layout. Where axes of size 1 allow several, oneDNN's first.
    pub(crate) fn of_blocked(layout: &MemoryLayout) -> Option<Self> {
        let fits = |tag: &Self| {
            let (order, blocks) = tag.structure();
            order.len() == layout.dims.len()
                && blocks == layout.blocks
                && layout.is_packed_in(&order)
        };
        let blocked = onednn_tags().keys().filter(|name| name.contains(char::is_numeric));
        let tags = blocked.filter(|name| name.len() <= CAPACITY).map(|name| Self::spelled(name));
        tags.filter(fits).min_by_key(|tag| tag.to_raw().0)
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.letters[..self.len]).unwrap_or_default()
    }

    /// The axes and the blocks, both from the outermost to the innermost. Not for `ANY`.
    pub(crate) fn structure(&self) -> (Vec<usize>, Vec<Block>) {
        let (mut order, mut blocks, mut size) = (Vec::new(), Vec::new(), 0);
        for letter in self.as_str().bytes() {
            if letter.is_ascii_digit() {
                size = 10 * size + usize::from(letter - b'0');
                continue;
            }
            let axis = usize::from(letter.to_ascii_lowercase() - b'a');
            match std::mem::take(&mut size) {
                0 => order.push(axis),
                size => blocks.push(Block::new(axis, size)),
            }
        }
        (order, blocks)
    }

    pub(crate) fn to_raw(self) -> dnnl_format_tag_t {
        *onednn_tags().get(self.as_str()).unwrap_or(&dnnl_format_tag_t::dnnl_format_tag_undef)
    }
}

impl FromStr for FormatTag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let letters = ALIASES
            .iter()
            .find_map(|alias| translate(text, alias))
            .unwrap_or_else(|| text.to_owned());
        let outer = letters.split(|c: char| c.is_ascii_digit()).next();
        let valid = match outer.unwrap_or_default() {
            "any" => letters == "any",
            outer if outer == letters => is_permutation(outer),
            outer => is_permutation(&outer.to_lowercase()) && onednn_tags().contains_key(&letters),
        };
        if valid && letters.len() <= CAPACITY {
            return Ok(Self::spelled(&letters));
        }
        Err(Error::invalid(
            "format tag",
            "an order of axes such as \"acdb\" or \"nhwc\", or a blocked tag that oneDNN has, \
             such as \"aBcd8b\" or \"nChw8c\"",
            format_args!("{text:?}"),
        ))
    }
}

fn is_permutation(letters: &str) -> bool {
    let rank = letters.len();
    (1..=MAX_RANK).contains(&rank) && AXES[..rank].chars().all(|axis| letters.contains(axis))
}

/// Respells `text` in the letters `a` to `l`, if it uses exactly the letters of `alias`.
fn translate(text: &str, alias: &str) -> Option<String> {
    let lowercase = text.to_ascii_lowercase();
    if !alias.chars().all(|letter| lowercase.contains(letter)) {
        return None;
    }
    let respell = |letter: char| {
        let first = match letter {
            '0'..='9' => return Some(letter),
            'A'..='Z' => b'A',
            _ => b'a',
        };
        let axis = alias.find(letter.to_ascii_lowercase())?;
        Some(char::from(first + axis as u8))
    };
    text.chars().map(respell).collect()
}

impl fmt::Display for FormatTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for FormatTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FormatTag({self})")
    }
}
