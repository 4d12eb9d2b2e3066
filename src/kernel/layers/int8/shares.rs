//! The threads of a kernel that takes its tensors whole, as a primitive does.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::kernel::layers::Room;
use crate::kernel::layers::slab::Slab;
use crate::runtime::threads::parallel_for;

struct SharedTask<T>(T);

// SAFETY: the caller of `share_out` keeps the threads apart.
unsafe impl<T> Sync for SharedTask<T> {}

/// Gives each thread a range of the items, and one row of the scratch as its room. The ranges are fixed, so that a thread
/// mostly reads the rows that it wrote in the layer before.
///
/// # Safety
///
/// The task shares nothing but its operands, and no item writes what another touches.
pub(super) unsafe fn share_out(
    scratch: Slab<'_, true>,
    items: usize,
    task: &dyn Fn(&mut Room<'_>, Range<usize>),
) {
    let shared = &SharedTask((scratch.sheet_of::<u8>([0, 0]), task));
    let parts = shared.0.0.rows().min(items);
    let run_part = |part| {
        let SharedTask((rooms, task)) = { shared };
        let (start, size) = rooms.narrow_rows(part, 1).extent();
        // SAFETY: each part has a row of its own, and the plan starts each row at a cache line.
        task(
            &mut unsafe { Room::new(start, size) },
            items * part / parts..items * (part + 1) / parts,
        );
    };
    if parts == 1 { run_part(0) } else { parallel_for(parts, &run_part) }
}
