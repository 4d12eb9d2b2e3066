//! oneDNN's names of layouts, such as `acdb`, `nChw16c` and `aBx8b`.

use anyhow::{Context as _, Result};

use crate::choices::Format;

/// Larger blocks are no layout of oneDNN's, and could overflow a product.
const MAX_BLOCK: usize = 1 << 16;

/// The letters of data and of weights, each in the order of its axes.
const ALPHABETS: [&str; 2] = ["tncdhw", "goidhw"];

pub struct Tag {
    pub text: String,
    /// Each axis once, from the outermost in memory.
    pub order: Vec<usize>,
    /// These lie inside all of those axes, and are listed from the outermost too.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Block {
    pub axis: usize,
    pub size: usize,
}

impl Tag {
    pub fn read(text: &str, rank: usize) -> Result<Self> {
        Self::try_read(text, rank).with_context(|| format!("{text} is no layout of rank {rank}"))
    }

    fn try_read(text: &str, rank: usize) -> Option<Self> {
        let name = text.to_ascii_lowercase();
        let (outer, inner) = name.split_at(name.find(char::is_numeric).unwrap_or(name.len()));
        let alphabet: Vec<char> = match outer.contains(['a', 'x']) {
            true => ('a'..='l').collect(),
            false => {
                let spells = |alphabet: &&str| outer.chars().all(|c| alphabet.contains(c));
                ALPHABETS.into_iter().find(spells)?.chars().filter(|&c| outer.contains(c)).collect()
            }
        };
        let axis_of = |letter| alphabet.iter().position(|&known| known == letter);

        // An x stands for all the axes that are not named, and then the tag fits any rank.
        let mut order = Vec::new();
        for letter in outer.chars() {
            match letter {
                'x' => order.extend(
                    (0..rank.min(alphabet.len())).filter(|&axis| !outer.contains(alphabet[axis])),
                ),
                _ => order.extend(
                    Some(axis_of(letter)?).filter(|&axis| axis < rank || !outer.contains('x')),
                ),
            }
        }
        let (mut blocks, mut volume) = (Vec::new(), 1_usize);
        for block in inner.split_inclusive(char::is_alphabetic) {
            let letter = block.chars().next_back()?;
            let size: usize = block.strip_suffix(letter)?.parse().ok()?;
            volume = volume.checked_mul(size).filter(|volume| (1..=MAX_BLOCK).contains(volume))?;
            blocks.push(Block { axis: axis_of(letter).filter(|&axis| axis < rank)?, size });
        }
        let is_whole = order.len() == rank && Format::permuted(&order).is_some();
        is_whole.then(|| Self { text: text.to_owned(), order, blocks })
    }

    /// The format that puts the elements of a tensor with channels at the same places, if there is one.
    pub fn format(&self, dims: &[usize]) -> Option<Format> {
        let rank = dims.len();
        let channels_last = Vec::from_iter([0].into_iter().chain(2..rank).chain([1]));
        match (&self.blocks[..], self.order.is_sorted()) {
            ([Block { axis: 1, size: 8 }], true) => Some(Format::Blocked8),
            ([Block { axis: 1, size: 16 }], true) => Some(Format::Blocked16),
            ([], _) if rank > 2 && self.order == channels_last => Some(Format::ChannelsLast),
            _ => self.permutation(dims),
        }
    }

    /// The same for a tensor without channels. Where an axis of 1 lies makes no difference.
    pub fn permutation(&self, dims: &[usize]) -> Option<Format> {
        match self.order.iter().filter(|&&axis| dims[axis] > 1).is_sorted() {
            _ if !self.blocks.is_empty() => None,
            true => Some(Format::Plain),
            false => Format::permuted(&self.order),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_layout_gives_its_format() {
        let format = |text| Some(Tag::read(text, 4).ok()?.format(&[2, 3, 4, 5])?.to_string());
        for (texts, name) in [
            (&["abcd", "abx", "nchw", "oihw"][..], "plain"),
            (&["acdb", "axb", "nhwc", "ohwi"], "channels-last"),
            (&["aBcd16b", "aBx16b", "nChw16c"], "blocked16"),
            (&["cdba", "xba", "hwio"], "cdba"),
        ] {
            texts.iter().for_each(|text| assert_eq!(format(text).as_deref(), Some(name), "{text}"));
        }
        for text in
            ["abc", "abcc", "abcde", "aBcd0b", "aBcd16e", "aBcd16", "aBcd4b", "ab×d", "*", ""]
        {
            assert_eq!(format(text), None, "{text}");
        }
    }
}
