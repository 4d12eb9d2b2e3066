//! Cuts the forward pass into items for the threads, and joins their results.
#![allow(unsafe_code)]

use super::item::Item;
use super::packed::{ForwardProducts, Packed};
use super::problem::Problem;
use super::running::Running;
use super::unpacked::Unpacked;
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::number::QuickBf16;
use crate::kernel::layers::team::{Room, Rooms, Workload, in_ranges, pieces_for};
use crate::runtime::threads::threads_for;
use crate::{DataType, Result};

/// The elements of queries and outputs in an item. They stay in the second-level cache while the keys pass.
const ITEM_SIZE: usize = 64 * 1024;

/// A piece of the keys is a multiple of this.
const KEYS_PER_PIECE: usize = 64;

pub(crate) struct Forward<'a> {
    problem: Problem<'a>,
    y: AnyTensor<'a, true>,
    /// Without them, our kernels read the keys where they lie.
    products: Option<&'a ForwardProducts>,
    threads: usize,
    /// A group's tiles are dealt out in turn to this many items, so that a causal mask leaves each as much work.
    tile_pieces: usize,
    /// Where the tiles are too few for the threads, the keys are cut too.
    key_pieces: usize,
}

enum ForwardWorkspace<'a> {
    Unpacked(Unpacked<'a>),
    F32(Packed<'a, f32>),
    Bf16(Packed<'a, QuickBf16>),
}

impl<'a> Forward<'a> {
    pub(crate) fn new(
        problem: Problem<'a>,
        y: AnyTensor<'a, true>,
        products: Option<&'a ForwardProducts>,
    ) -> Self {
        let (shape, tiles, threads) = (problem.shape, problem.tile_count(), problem.threads());
        let tiles_per_item =
            (ITEM_SIZE / (shape.height * (shape.depth + shape.value_depth + 16))).max(4);
        let fewest = tiles.div_ceil(tiles_per_item).max(1);
        let tile_pieces = fewest * pieces_for(problem.groups() * fewest, threads, tiles / fewest);
        let key_pieces = pieces_for(
            problem.groups() * tile_pieces,
            threads,
            problem.key_count() / KEYS_PER_PIECE,
        );
        Self { problem, y, products, threads, tile_pieces, key_pieces }
    }

    fn item_count(&self) -> usize {
        self.problem.groups() * self.tile_pieces * self.key_pieces
    }

    fn item(&self, index: usize) -> Item<'_> {
        let (problem, key_piece, job) =
            (&self.problem, index % self.key_pieces, index / self.key_pieces);
        let (group, tiles) = (
            job / self.tile_pieces,
            (job % self.tile_pieces..problem.tile_count()).step_by(self.tile_pieces),
        );
        let end = tiles
            .clone()
            .next_back()
            .map_or(0, |last| problem.end_of_keys(&problem.tile(group, last)));
        let share = end.div_ceil(self.key_pieces).next_multiple_of(KEYS_PER_PIECE);
        Item {
            problem,
            group,
            tiles,
            keys: end.min(key_piece * share)..end.min((key_piece + 1) * share),
        }
    }

    /// The rows of the item that has the most.
    fn rows(&self) -> usize {
        let (height, tiles) = (self.problem.shape.height, self.problem.tile_count());
        let rows = tiles.div_ceil(self.tile_pieces) * height;
        match self.products {
            Some(products) if products.needs_whole_tiles() => rows,
            _ => rows.min(self.problem.group_size() * self.problem.q.dims()[2]),
        }
    }

    fn running<'r>(&self, room: &mut Room<'r>) -> Running<'r> {
        let len = self.products.map_or(self.problem.shape.value_depth, |it| it.outputs.depth());
        Running::new(room, self.rows(), len)
    }

    fn workspace<'w, 'r: 'w>(&'w self, room: &mut Room<'r>) -> ForwardWorkspace<'w> {
        let (problem, rows) = (&self.problem, self.rows());
        match self.products {
            None => ForwardWorkspace::Unpacked(Unpacked::new(room, problem)),
            Some(products) if products.data_type == DataType::F32 => {
                ForwardWorkspace::F32(Packed::new(room, problem, products, rows))
            }
            Some(products) => ForwardWorkspace::Bf16(Packed::new(room, problem, products, rows)),
        }
    }

    /// Takes a room for each thread, and if the keys are cut, one for the result of each item.
    fn furnish<'r>(&self, room: &mut Room<'r>) -> [Rooms<'r>; 2] {
        let result_size = Room::size_for(|room| self.running(room));
        let workspace_size = Room::size_for(|room| self.workspace(room));
        let (own_size, results) =
            if self.key_pieces == 1 { (result_size, 0) } else { (0, self.item_count()) };
        [room.rooms(self.threads(), own_size + workspace_size), room.rooms(results, result_size)]
    }

    /// # Safety
    ///
    /// No other thread stores the item's tiles.
    unsafe fn store(&self, item: &Item<'_>, running: Running<'_>) {
        for (first, queries) in item.tiles() {
            // SAFETY: the caller vouches for the tile.
            unsafe { queries.store(self.y, running.narrow(first, queries.len()).finish()) };
        }
    }
}

impl Workload for Forward<'_> {
    fn threads(&self) -> usize {
        self.threads.min(self.item_count())
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let [mut workspaces, results] = self.furnish(room);
        workspaces.deal(self.item_count(), &|room, dealt| {
            let (workspace, own) =
                (self.workspace(room), (self.key_pieces == 1).then(|| self.running(room)));
            let mut dealt = dealt.peekable();
            while let Some(index) = dealt.next() {
                // SAFETY: each item is dealt once.
                let running =
                    own.unwrap_or_else(|| self.running(&mut unsafe { results.enter(index) }));
                let item = self.item(index);
                let mut next = || {
                    dealt
                        .peek()
                        .map(|&next| self.item(next).first_stripes(self.y))
                        .unwrap_or_default()
                };
                running.start();
                match &workspace {
                    ForwardWorkspace::Unpacked(workspace) => workspace.run(&item, running),
                    ForwardWorkspace::F32(workspace) => workspace.run(&item, running, next())?,
                    ForwardWorkspace::Bf16(workspace) => workspace.run(&item, running, next())?,
                }
                if own.is_some() {
                    // SAFETY: each item is dealt once, and has tiles of its own.
                    unsafe { self.store(&item, running) };
                }
            }
            Ok(())
        })?;
        if self.key_pieces > 1 {
            let elements = self.item_count() * self.rows() * self.problem.shape.value_depth;
            in_ranges(
                self.item_count() / self.key_pieces,
                threads_for(elements, self.threads),
                &|jobs| {
                    for first in jobs.map(|job| job * self.key_pieces) {
                        // SAFETY: the threads' ranges are disjoint, and each job has items and tiles of its own.
                        unsafe {
                            let result = |index| self.running(&mut results.enter(index));
                            (1..self.key_pieces)
                                .for_each(|piece| result(first).merge(result(first + piece)));
                            self.store(&self.item(first), result(first));
                        }
                    }
                },
            );
        }
        Ok(())
    }
}
