//! The largest or smallest elements of each row, and the gradient of that choice.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use super::piece::Piece;
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{MAX_WIDTH, WideVector};

/// Outputs: the values, which may be absent, their positions as u32, and a workspace of u64. Input: x.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) takes_smallest: bool,
}

impl Selection {
    /// The workspace for `k` elements of each row. The kernel drops all but the best k when it is full, so room for
    /// k more keeps the time linear.
    pub(crate) fn workspace_len(k: usize, len: usize) -> usize {
        (2 * k).min(len) + MAX_WIDTH
    }

    /// A number that is the larger the earlier the element comes in the result. Its low half holds the position.
    #[inline(always)]
    fn rank(self, value: f32, position: usize) -> u64 {
        // Adding 0 makes -0 equal to it.
        let bits = (value + 0.0).to_bits();
        let ordered = match bits >> 31 {
            _ if value.is_nan() => u32::MAX,
            0 => bits | 1 << 31,
            _ => !bits,
        };
        u64::from(if self.takes_smallest { !ordered } else { ordered }) << 32
            | u64::from(!(position as u32))
    }

    /// Leaves the ranks of the best `k` elements at the start of `ranks`, in order.
    #[inline(always)]
    fn select<V: WideVector>(self, x: Row<'_>, k: usize, ranks: &mut [u64]) {
        let sign = if self.takes_smallest { -1.0 } else { 1.0 };
        // An element must beat the k-th best so far. Until that is known, a NaN lets all of them through.
        let (mut count, mut bar) = (0, f32::NAN);
        for start in (0..x.len()).step_by(V::WIDTH) {
            let piece = Piece::within::<V>(start, x.len());
            if V::all(piece.or(x.fetch::<V>(piece) * sign, f32::NEG_INFINITY).is_at_most(bar)) {
                continue;
            }
            if count + V::WIDTH > ranks.len() {
                (count, bar) = (k, x.get(position_of(keep_best(&mut ranks[..count], k))) * sign);
            }
            for position in start..start + piece.count {
                let value = x.get(position);
                ranks[count] = self.rank(value, position);
                count += usize::from(value * sign > bar || value.is_nan() || bar.is_nan());
            }
        }
        keep_best(&mut ranks[..count], k);
        ranks[..k].sort_unstable_by_key(|&rank| Reverse(rank));
    }
}

/// Moves the `k` highest ranks to the front, and returns the lowest of them.
fn keep_best(ranks: &mut [u64], k: usize) -> u64 {
    *ranks.select_nth_unstable_by_key(k - 1, |&rank| Reverse(rank)).1
}

fn position_of(rank: u64) -> usize {
    !(rank as u32) as usize
}

impl TileKernel for Selection {
    const NAME: &'static str = "native:top_k";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[values, positions, workspace, ..]: &Targets<'_>,
        &[x, ..]: &Sources<'_>,
    ) -> Result<()> {
        let workspace = workspace.sheet_of::<u64>([0, 0]).row(0);
        workspace.clear();
        // SAFETY: the workspace has just been initialised, and it is scratch that no other operand shares.
        let ranks = unsafe { workspace.into_slice() };
        let (x, positions) = (x.sheet(0), positions.sheet_of::<u32>([0, 0]));
        for row in 0..x.rows() {
            self.select::<V>(x.row(row), positions.len(), ranks);
            for (index, &rank) in ranks[..positions.len()].iter().enumerate() {
                positions.row(row).set(index, position_of(rank) as u32);
                if let Some(values) = values.present() {
                    values.sheet(0).row(row).set(index, x.row(row).get(position_of(rank)));
                }
            }
        }
        Ok(())
    }
}
