//! The gradients of the queries, keys and values, in f32.
//!
//! An item takes some tiles of one group. It writes their part of dq, and sums its share of dk and dv, transposed.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;

use super::gradient_tile::{GradientTile, ScoreProducts, TileBlock};
use super::non_finite::{add_non_finite_keys, add_non_finite_rows, clear_non_finite};
use super::primitives::{Maker, Primitives};
use super::problem::{Problem, TileShape};
use super::products::{Extent, GradientProduct, TermProduct};
use super::softmax::add_multiple;
use super::window::ScoreWindow;
use super::{BLOCK, PITCH};
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::piece::chunks;
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Shelves, Workload, in_ranges, pieces_for};
use crate::kernel::layers::transpose::{SQUARE, transpose};
use crate::kernel::layers::work::vectorised;
use crate::runtime::threads::threads_for;
use crate::{DataType, Result};

/// The products of the backward pass.
pub(crate) struct BackwardProducts {
    tile: ScoreProducts,
    dq: TermProduct,
    dk: GradientProduct,
    dv: GradientProduct,
}

impl BackwardProducts {
    pub(crate) fn new(shape: TileShape, make: &mut Option<&mut Maker<'_>>) -> Result<Self> {
        Ok(Self {
            tile: ScoreProducts::new(shape, make)?,
            dq: TermProduct::new(shape.height, shape.depth, DataType::F32, make)?,
            dk: GradientProduct::new(shape.height, shape.depth, make)?,
            dv: GradientProduct::new(shape.height, shape.value_depth, make)?,
        })
    }
}

pub(crate) struct Backward<'a> {
    pub(crate) problem: Problem<'a>,
    pub(crate) products: &'a BackwardProducts,
    pub(crate) dy: AnyTensor<'a>,
    pub(crate) dq: Option<AnyTensor<'a, true>>,
    pub(crate) dk: Option<AnyTensor<'a, true>>,
    pub(crate) dv: Option<AnyTensor<'a, true>>,
}

/// An item's share of dk or dv.
#[derive(Clone, Copy)]
struct KeyGradient<'a> {
    /// The transposed blocks, one below the other.
    sums: Sheet<'a, true>,
    /// The tile's rows of q or dy, transposed.
    factor: Sheet<'a, true>,
    /// Some of the sums on their way out.
    staging: Sheet<'a, true>,
}

impl<'a> KeyGradient<'a> {
    const STAGED_KEYS: usize = 32;

    fn new(room: &mut Room<'a>, problem: &Problem<'_>, depth: usize) -> Self {
        let depth = depth.max(1).next_multiple_of(SQUARE);
        Self {
            sums: room.sheet(problem.key_count().div_ceil(BLOCK).saturating_mul(depth), PITCH),
            factor: room.sheet(depth, problem.shape.height),
            staging: room.sheet(Self::STAGED_KEYS, depth),
        }
    }

    /// The sums of the block that holds a key, from that key on.
    fn sums_from(self, key: usize) -> Sheet<'a, true> {
        let depth = self.factor.rows();
        self.sums
            .narrow_rows(key / BLOCK * depth, depth)
            .narrow_columns(key % BLOCK, PITCH - key % BLOCK)
    }

    fn clear(self, keys: usize) {
        for keys in chunks(0..keys, BLOCK) {
            self.sums_from(keys.start).narrow_columns(0, keys.len().next_multiple_of(64)).clear();
        }
    }

    /// Takes a tile's rows of q or dy.
    fn with_rows<'t>(self, rows: Sheet<'t, true>, product: &'t GradientProduct) -> TileTerms<'t>
    where
        'a: 't,
    {
        transpose(rows.narrow_columns(0, self.factor.rows()).read_only(), self.factor);
        TileTerms { share: self, rows, product, has_non_finite: clear_non_finite(self.factor) }
    }

    /// Adds another share's sums for the keys of one block.
    fn add(self, other: Self, keys: Range<usize>) {
        let (own, theirs) =
            (self.sums_from(keys.start), other.sums_from(keys.start).narrow_columns(0, keys.len()));
        vectorised!(V => for row in 0..own.rows() {
            add_multiple::<V>(own.row(row), theirs.row(row), 1.0);
        });
    }

    /// # Safety
    ///
    /// No other thread stores this group.
    unsafe fn store(self, problem: &Problem<'_>, tensor: AnyTensor<'_, true>, group: usize) {
        for keys in chunks(0..problem.key_count(), Self::STAGED_KEYS) {
            transpose(
                self.sums_from(keys.start).narrow_columns(0, Self::STAGED_KEYS).read_only(),
                self.staging,
            );
            // SAFETY: the caller vouches for the group.
            unsafe {
                problem.of_group(tensor, group).narrow_rows(keys).store(self.staging.read_only())
            };
        }
    }
}

/// What one tile adds to a share.
struct TileTerms<'a> {
    share: KeyGradient<'a>,
    rows: Sheet<'a, true>,
    product: &'a GradientProduct,
    /// Whether the share's factor has zeros in place of a NaN or an infinity of the rows.
    has_non_finite: bool,
}

impl TileTerms<'_> {
    fn add(
        &self,
        window: &ScoreWindow<'_>,
        weights: Sheet<'_, true>,
        first_key: usize,
        extent: Extent<'_>,
    ) -> Result<()> {
        let sums = self.share.sums_from(first_key);
        self.product.multiply(self.share.factor, weights, sums, extent)?;
        if self.has_non_finite {
            add_non_finite_rows(window, weights, self.rows, sums);
        }
        Ok(())
    }
}

/// The shares of dk and of dv, for those that are wanted.
type Shares<'a> = [Option<KeyGradient<'a>>; 2];

struct BackwardWorkspace<'a> {
    tile: GradientTile<'a>,
    /// The keys as the terms of dq, block by block.
    keys: Shelves<'a>,
    /// For each block, 1 if packing put zeros in place of a NaN or an infinity.
    has_non_finite: Row<'a, true, u8>,
    dq: Sheet<'a, true>,
    spare: Row<'a, true>,
    scratchpad: Row<'a, true, u8>,
}

impl Backward<'_> {
    /// Into how many items each group's tiles are dealt.
    fn pieces(&self) -> usize {
        pieces_for(self.problem.groups(), self.problem.threads(), self.problem.tile_count())
    }

    fn shares<'r>(&self, room: &mut Room<'r>) -> Shares<'r> {
        let TileShape { depth, value_depth, .. } = self.problem.shape;
        [(self.dk, depth), (self.dv, value_depth)]
            .map(|(tensor, depth)| tensor.map(|_| KeyGradient::new(room, &self.problem, depth)))
    }

    fn workspace<'w, 'r: 'w>(&'w self, room: &mut Room<'r>) -> BackwardWorkspace<'w> {
        let (problem, BackwardProducts { tile, dq, dk, dv }) = (&self.problem, self.products);
        let blocks = self.dq.map_or(0, |_| problem.key_count().div_ceil(BLOCK));
        BackwardWorkspace {
            tile: GradientTile::new(room, problem, tile),
            keys: room.shelves(blocks, |room| dq.panels(room)),
            has_non_finite: room.row(blocks),
            dq: room.sheet(problem.shape.height, dq.depth()),
            spare: room.row(problem.shape.depth),
            scratchpad: room.row(Primitives::scratchpad_size(&[
                &tile.scores.primitives,
                &tile.d_weights.primitives,
                &dq.primitives,
                &dk.primitives,
                &dv.primitives,
            ])),
        }
    }

    /// Takes a room for each thread, and if a group has several items, one for the shares of each.
    fn furnish<'r>(&self, room: &mut Room<'r>) -> [Rooms<'r>; 2] {
        let (items, shares_size) =
            (self.problem.groups() * self.pieces(), Room::size_for(|room| self.shares(room)));
        let (own_size, shared) = if self.pieces() == 1 { (shares_size, 0) } else { (0, items) };
        let size = Room::size_for(|room| self.workspace(room)).saturating_add(own_size);
        [room.rooms(self.threads(), size), room.rooms(shared, shares_size)]
    }

    /// # Safety
    ///
    /// No other thread has the same group and piece.
    unsafe fn run_item(
        &self,
        group: usize,
        piece: usize,
        workspace: &BackwardWorkspace<'_>,
        shares @ [dk, dv]: Shares<'_>,
    ) -> Result<()> {
        let (problem, tiles) =
            (&self.problem, (piece..self.problem.tile_count()).step_by(self.pieces()));
        let end = tiles
            .clone()
            .next_back()
            .map_or(0, |last| problem.end_of_keys(&problem.tile(group, last)));
        let (tile, k) = (&workspace.tile, problem.of_group(problem.k, group));
        let panels = |key: usize| self.products.dq.panels(&mut workspace.keys.get(key / BLOCK));
        shares.iter().flatten().for_each(|share| share.clear(problem.key_count()));
        tile.pack(group, end);
        for keys in chunks(0..self.dq.map_or(0, |_| end), BLOCK) {
            let has_non_finite =
                self.products.dq.pack(k.narrow_rows(keys.clone()), panels(keys.start));
            workspace.has_non_finite.set(keys.start / BLOCK, has_non_finite.into());
        }
        for queries in tiles.map(|index| problem.tile(group, index)) {
            tile.start(&queries, self.dy, workspace.scratchpad)?;
            let dk_terms = dk.map(|share| share.with_rows(tile.q, &self.products.dk));
            let dv_terms = dv.map(|share| share.with_rows(tile.dy, &self.products.dv));
            workspace.dq.clear();
            for (keys, block) in tile.blocks() {
                let TileBlock { window, weights, d_scores, .. } = &block;
                tile.finish(&block, problem.scale, self.products.dq.covered(keys.len()));
                let extent = Extent {
                    rows: queries.len(),
                    keys: keys.len(),
                    scratchpad: workspace.scratchpad,
                    prefetcher: &Prefetcher::default(),
                };
                for (terms, weights) in [(&dk_terms, d_scores), (&dv_terms, weights)] {
                    terms
                        .iter()
                        .try_for_each(|terms| terms.add(window, *weights, keys.start, extent))?;
                }
                if self.dq.is_some() {
                    self.products.dq.multiply(
                        *d_scores,
                        panels(keys.start),
                        workspace.dq,
                        extent,
                    )?;
                    if workspace.has_non_finite.get(keys.start / BLOCK) == 1 {
                        add_non_finite_keys(
                            window,
                            *d_scores,
                            k.narrow_rows(keys),
                            workspace.dq,
                            workspace.spare,
                        );
                    }
                }
            }
            if let Some(dq) = self.dq {
                // SAFETY: each piece of a group has tiles of its own.
                unsafe { queries.store(dq, workspace.dq.read_only()) };
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// No other thread stores this group.
    unsafe fn store(&self, group: usize, [dk, dv]: Shares<'_>) {
        for (share, tensor) in [dk.zip(self.dk), dv.zip(self.dv)].into_iter().flatten() {
            // SAFETY: the caller vouches for the group.
            unsafe { share.store(&self.problem, tensor, group) };
        }
    }

    /// Adds up and stores the shares of each group's items. The threads divide the keys, since the groups are few.
    fn join(&self, shared: &Rooms<'_>) {
        let (groups, pieces, keys) =
            (self.problem.groups(), self.pieces(), self.problem.key_count());
        let threads =
            threads_for(groups * pieces * keys * self.problem.shape.depth, self.threads());
        let blocks = keys.div_ceil(BLOCK);
        // SAFETY: taking a room's sheets writes nothing, and the threads below touch disjoint parts of them.
        let shares =
            |group, piece| self.shares(&mut unsafe { shared.enter(group * pieces + piece) });
        in_ranges(groups * blocks, threads, &|own| {
            for (group, first) in own.map(|index| (index / blocks, index % blocks * BLOCK)) {
                let pairs =
                    (1..pieces).flat_map(|piece| zip(shares(group, 0), shares(group, piece)));
                for (sum, other) in pairs.filter_map(|(sum, other)| sum.zip(other)) {
                    sum.add(other, first..keys.min(first + BLOCK));
                }
            }
        });
        in_ranges(groups, threads, &|own| {
            // SAFETY: the threads' ranges of groups are disjoint.
            own.for_each(|group| unsafe { self.store(group, shares(group, 0)) });
        });
    }
}

impl Workload for Backward<'_> {
    fn threads(&self) -> usize {
        self.problem.threads().min(self.problem.groups() * self.pieces())
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let ([mut workspaces, shared], groups, pieces) =
            (self.furnish(room), self.problem.groups(), self.pieces());
        // SAFETY: each item is dealt once, and with one piece it has its group to itself.
        workspaces.deal(groups * pieces, &|room, dealt| unsafe {
            let (workspace, own) = (self.workspace(room), (pieces == 1).then(|| self.shares(room)));
            for item in dealt {
                let shares = own.unwrap_or_else(|| self.shares(&mut shared.enter(item)));
                self.run_item(item / pieces, item % pieces, &workspace, shares)?;
                if own.is_some() {
                    self.store(item, shares);
                }
            }
            Ok(())
        })?;
        if pieces > 1 {
            self.join(&shared);
        }
        Ok(())
    }
}
