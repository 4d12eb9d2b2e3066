//! The case of a reorder, whatever blocks its layouts have.
//!
//! A case has no format for most of oneDNN's layouts of weights, such as `ABcd16b16a`. But once each
//! axis is split where a block ends, both layouts are mere orders of the pieces, and the same
//! elements move between the same places.

use std::iter::zip;

use anyhow::{Context as _, Result, ensure};

use super::Translator;
use crate::case::Case;
use crate::choices::{Format, Op};
use crate::import::tag::Tag;
use crate::shapes::{Shapes, spell};

/// The positions along an axis that are multiples of `step`, up to `step * len`.
#[derive(Clone, Copy, PartialEq)]
struct Piece {
    axis: usize,
    step: usize,
    len: usize,
}

impl Translator<'_> {
    pub(super) fn reorder(&mut self) -> Result<Case> {
        let (source, [dims]) = (self.source, self.dims()?);
        let destination = self.call.destination.as_ref().context("the call names no result")?;
        if destination.has_sums {
            self.differs("without the sums of the weights");
        }
        let mut tag =
            |memory| self.tag(memory, dims.len())?.map_or_else(|| Tag::read("abx", dims.len()), Ok);
        let tags = [tag(source)?, tag(destination)?];
        if tags.iter().all(|tag| tag.format(&dims).is_some()) {
            return self.case(Op::Reorder, &[&dims], -1);
        }

        let cuts = cuts(&dims, &tags)?;
        if zip(&cuts, &dims).any(|(cuts, dim)| cuts.last() != Some(dim)) {
            self.differs("with the padding copied like data");
        }
        self.remark = Some(format!("{} from {} to {}", spell(&dims), tags[0].text, tags[1].text));
        let [from, to] = tags.each_ref().map(|tag| pieces(tag, &cuts));
        let (dims, order) = merged(&from, &to);
        let case = self.typed(Case::new(Op::Reorder, Shapes::new(&[&dims])?, -1)?)?;
        Ok(Case { to_format: Format::permuted(&order).filter(|&it| it != Format::Plain), ..case })
    }
}

/// For each axis, the steps of its pieces from 1 up, and then its length with the padding.
fn cuts(dims: &[usize], tags: &[Tag; 2]) -> Result<Vec<Vec<usize>>> {
    let of_axis = |(axis, dim): (usize, &usize)| {
        let mut cuts = vec![1];
        for tag in tags {
            let mut step = 1;
            for block in tag.blocks.iter().rev().filter(|block| block.axis == axis) {
                step *= block.size;
                cuts.push(step);
            }
        }
        cuts.sort_unstable();
        cuts.push(dim.next_multiple_of(cuts[cuts.len() - 1]));
        cuts.dedup();
        ensure!(
            cuts.is_sorted_by(|step, next| next.is_multiple_of(*step)),
            "the blocks of one layout do not divide those of the other"
        );
        Ok(cuts)
    };
    dims.iter().enumerate().map(of_axis).collect()
}

/// The pieces of a layout, from the innermost in memory.
fn pieces(tag: &Tag, cuts: &[Vec<usize>]) -> Vec<Piece> {
    let (mut pieces, mut steps) = (Vec::new(), vec![1_usize; cuts.len()]);
    let blocks = tag.blocks.iter().rev().map(|block| (block.axis, block.size));
    let whole_axes = tag.order.iter().rev().map(|&axis| (axis, usize::MAX));
    for (axis, size) in blocks.chain(whole_axes) {
        let range = steps[axis]..steps[axis].saturating_mul(size);
        let within = cuts[axis].windows(2).filter(|pair| range.contains(&pair[0]));
        pieces.extend(within.map(|pair| Piece { axis, step: pair[0], len: pair[1] / pair[0] }));
        steps[axis] = range.end;
    }
    pieces
}

/// The dims of a plain source, and their order in the result. Pieces that stay neighbours are one dim.
fn merged(from: &[Piece], to: &[Piece]) -> (Vec<usize>, Vec<usize>) {
    let place = |piece: &Piece| to.iter().rev().position(|other| other == piece);
    let from = Vec::from_iter(from.iter().rev().copied());
    let runs = Vec::from_iter(from.chunk_by(|a, b| place(a).map(|at| at + 1) == place(b)));
    let mut order = Vec::from_iter(0..runs.len());
    order.sort_by_key(|&run| place(&runs[run][0]));
    (runs.iter().map(|run| run.iter().map(|piece| piece.len).product()).collect(), order)
}

#[cfg(test)]
mod tests {
    use onednn_catalog::array::{for_each_index, volume};

    use super::*;

    /// Where an element lies, by oneDNN's definition of a tag.
    fn offset(tag: &Tag, dims: &[usize], index: &[usize]) -> usize {
        let (mut dims, mut index, mut offset, mut stride) = (dims.to_vec(), index.to_vec(), 0, 1);
        for block in tag.blocks.iter().rev() {
            offset += index[block.axis] % block.size * stride;
            stride *= block.size;
            index[block.axis] /= block.size;
            dims[block.axis] /= block.size;
        }
        for &axis in tag.order.iter().rev() {
            offset += index[axis] * stride;
            stride *= dims[axis];
        }
        offset
    }

    #[test]
    fn the_split_tensor_moves_each_element_between_the_places_that_the_tags_give_it() {
        let dims = [96, 32, 3, 2];
        for texts in [
            ["abcd", "ABcd16b16a"],
            ["acdb", "AcdB48a2b"],
            ["Acdb32a", "ABcd16b16a"],
            ["ABcd4b16a4b", "abcd"],
            ["BcdA32b2a", "AcdB16a4b"],
        ] {
            let tags = texts.map(|text| Tag::read(text, 4).unwrap());
            let cuts = cuts(&dims, &tags).unwrap();
            let (split, order) = merged(&pieces(&tags[0], &cuts), &pieces(&tags[1], &cuts));
            let result = Format::permuted(&order).unwrap().layout(&split).unwrap();
            assert_eq!(result.len(), volume(&dims));
            let mut targets = Vec::new();
            for_each_index(&split, |index| targets.push(result.offset(index).unwrap()));
            for_each_index(&dims, |index| {
                let [from, to] = tags.each_ref().map(|tag| offset(tag, &dims, index));
                assert_eq!(targets[from], to, "{texts:?} at {index:?}");
            });
        }
    }
}
