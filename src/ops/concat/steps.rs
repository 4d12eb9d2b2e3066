//! The steps that move parts into or out of a joined tensor.

use std::iter::zip;

use crate::Result;
use crate::kernel::interleave::Interleave;
use crate::plan::{Builder, Few, Nest, Objection, Place, Rules, Runner, TILE};
use crate::primitive::{MemoryDesc, Operation};
use crate::runtime::cpu::InstructionSet;

/// oneDNN's concat fails on more parts than this.
const MAX_ONEDNN_PARTS: usize = 512;

/// Up to this length, the joined tensor's rows are gathered a tile at a time, so that thin parts
/// do not each pass over all its cache lines.
const MAX_GATHERED_ROW: usize = TILE / 4;

pub(super) struct Part {
    pub(super) place: Place,
    pub(super) start: usize,
    pub(super) len: usize,
}

/// Adds the steps that join the parts, or split them off. The places of every nest here are the joined tensor
/// and then the parts, each with a lane of its own length.
pub(super) fn lower(
    builder: &mut Builder<'_>,
    dims: &[usize],
    axis: usize,
    joined: Place,
    parts: &[Part],
    joins: bool,
) -> Result<()> {
    let Some(shortest) = parts.iter().map(|part| part.len).min() else {
        return Ok(());
    };
    let nest = Nest::new(
        dims,
        Vec::from_iter([joined].into_iter().chain(parts.iter().map(|part| part.place.clone()))),
    )
    .along(axis);
    let boxes = nest.clone().boxes();
    let is_dense = |piece: &Nest| {
        let part_is_dense =
            |(place, part): (&Place, &Part)| place.suits_onednn(&dims_of(piece, part));
        piece.select(&[0]).suits_onednn() && zip(&piece.places[1..], parts).all(part_is_dense)
    };
    let suits_onednn = matches!(&boxes[..], [only] if is_dense(only));
    let [outer, _, inner] = boxes[0].around_lane();
    let objection = Objection::to_overhead(nest.volume(), suits_onednn).or(match joins {
        true => {
            objection_to_concat(outer, shortest * inner, nest.volume(), InstructionSet::current())
        }
        false => Some(Objection::Slower("one pass is faster than a reorder for each part")),
    });
    let runner = builder.choose(&nest, &Rules::of_copy(objection))?;

    if runner == Runner::OneDnn && suits_onednn && joins && parts.len() <= MAX_ONEDNN_PARTS {
        let desc = |len| MemoryDesc::dense_f32(&[outer, len * inner]);
        let sources = parts.iter().map(|part| desc(part.len)).collect::<Result<Vec<_>>>()?;
        let operation = Operation::concat(&sources, &desc(dims[axis])?, 1);
        return builder.primitive(boxes[0].clone(), operation);
    }
    boxes.into_iter().try_for_each(|piece| {
        let [_, len, inner] = piece.around_lane();
        if runner == Runner::OneDnn
            || len * inner > MAX_GATHERED_ROW
            || piece.places[0].blocking.is_some()
        {
            copies(&piece, parts, joins).try_for_each(|copy| builder.copy(copy))
        } else {
            builder.tiled(piece, TILE, |stage, tile| {
                if let Some(kernel) = interleaving(&tile, parts, joins) {
                    stage.kernel(&tile, kernel);
                    return Ok(());
                }
                copies(&tile, parts, joins).try_for_each(|copy| stage.copy(copy))
            })
        }
    })
}

/// Why our copy should join parts that are each `rows` contiguous runs, the shortest of `run` elements. The
/// bounds were measured.
fn objection_to_concat(
    rows: usize,
    run: usize,
    elements: usize,
    set: InstructionSet,
) -> Option<Objection> {
    Some(Objection::Slower(match (run, rows, elements) {
        (..512, ..) => "oneDNN's cost per run would dominate",
        (_, ..16, _) => "our copy shares few long runs better among threads",
        (.., 3_000_000..) => "our copy is faster at this size",
        _ if set == InstructionSet::Avx512 => "our copy is faster with AVX-512",
        _ => return None,
    }))
}

/// The kernel for a tile of dense rows in which each element is a part of its own.
fn interleaving(tile: &Nest, parts: &[Part], joins: bool) -> Option<Interleave> {
    let (dims, (joined, columns)) =
        (<[usize; 2]>::try_from(&tile.dims[..]).ok()?, tile.places.split_first()?);
    let fits = tile.lane == Some(1)
        && parts.len() == dims[1]
        && joined.data_type.size() == 4
        && joined.is_dense(&dims)
        && columns.iter().all(|column| column.is_contiguous_along(0, &dims))
        && !tile.places.iter().any(|place| place.accumulate);
    fits.then(|| Interleave::new(dims, joins))?
}

fn lane(nest: &Nest) -> usize {
    nest.lane.expect("a concat has a lane")
}

fn dims_of(nest: &Nest, part: &Part) -> Few<usize> {
    let mut dims = nest.dims.clone();
    dims[lane(nest)] = part.len;
    dims
}

/// The nest of each part's copy, with the destination first.
fn copies(nest: &Nest, parts: &[Part], joins: bool) -> impl Iterator<Item = Nest> {
    zip(&nest.places[1..], parts).map(move |(place, part)| {
        let slot = nest.places[0].clone().starting_at(lane(nest), part.start);
        let mut copy = nest.over(if joins { [slot, place.clone()] } else { [place.clone(), slot] });
        (copy.dims, copy.lane) = (dims_of(nest, part), None);
        copy
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_set_leaves_to_onednn_what_it_does_as_fast() {
        for set in InstructionSet::ALL {
            let is_ours = |rows, run| objection_to_concat(rows, run, 2 * rows * run, set).is_some();
            assert_eq!(is_ours(64, 1024), set == InstructionSet::Avx512, "{set:?}");
            assert!(is_ours(2048, 16) && is_ours(1, 100_000) && is_ours(64, 100_000), "{set:?}");
        }
    }
}
