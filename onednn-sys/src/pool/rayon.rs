//! Helpers from the rayon pool that the caller runs in, or else from the global one.

use super::lent;
use super::team::Region;

pub(super) fn default_threads() -> usize {
    lent::usable_threads(rayon_core::current_num_threads)
}

/// # Safety
///
/// As [`lent::run`].
pub(super) unsafe fn run(region: Region, threads: usize) {
    let submit = |invitation| rayon_core::spawn(|| lent::answer(invitation));
    // SAFETY: the caller's promise carries over.
    unsafe { lent::run(region, default_threads().min(threads), None, submit) };
}
