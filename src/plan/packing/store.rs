//! The one copy of some packed weights, in whichever layout their calls want.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use once_cell::race::OnceBox;

use super::Relayout;
use crate::kernel::layers::winograd::WinogradFilters;
use crate::runtime::fork::without_fork;
use crate::runtime::heap::release_freed_memory;
use crate::tensor::Deferred;
use crate::tensor::buffer::Buffer;
use crate::{Result, TensorRef};

/// From this many bytes on, weights give the memory of their old layout back to the system.
const LARGE: usize = 256 << 10;

/// The layout of some weights. `None` is the plain one.
pub(super) type Arrangement = Option<Arc<Relayout>>;

/// The weights in one layout. A running call holds an `Arc` of them, so another thread may replace them in the
/// store meanwhile.
pub(super) struct Arranged {
    pub(super) arrangement: Arrangement,
    pub(super) buffer: Buffer,
}

struct Holding {
    current: Arc<Arranged>,
    /// The layout that the latest call wanted, if that was not the current one.
    missed: Option<Arrangement>,
}

pub(crate) struct WeightStore {
    state: Mutex<Holding>,
    /// A plain copy whose address has been given out, and which must therefore stay.
    lent: OnceBox<Arc<Arranged>>,
    /// The weights as Winograd's method takes them, once a call has asked for that.
    pub(in crate::plan) winograd: OnceBox<WinogradFilters>,
}

// A copy is stored only once it is complete, so a panic leaves the store sound. Views refer to stores, and must
// not lose this trait when the feature `layers` is on.
impl std::panic::RefUnwindSafe for WeightStore {}

impl WeightStore {
    pub(crate) fn new(plain: Buffer) -> Self {
        let current = Arc::new(Arranged { arrangement: None, buffer: plain });
        Self {
            state: Mutex::new(Holding { current, missed: None }),
            lent: OnceBox::new(),
            winograd: OnceBox::new(),
        }
    }

    /// The store behind a view of whole packed weights.
    pub(in crate::plan) fn of<'a>(view: &TensorRef<'a>) -> Option<&'a Self> {
        <dyn Any>::downcast_ref(view.deferred()?)
    }

    pub(crate) fn size(&self) -> usize {
        let current = self.current();
        let lent = self.lent.get().filter(|lent| !Arc::ptr_eq(lent, &current));
        current.buffer.len()
            + lent.map_or(0, |lent| lent.buffer.len())
            + self.winograd.get().map_or(0, WinogradFilters::size)
    }

    /// Whether a call that wants this layout would find it, or would convert the weights once and keep the
    /// result.
    pub(super) fn is_free_for(&self, wanted: &Arrangement) -> bool {
        let current = &self.current().arrangement;
        current == wanted || current.is_none() || wanted.is_none() && self.lent.get().is_some()
    }

    /// Returns the weights for a call that wants a layout. The store converts them if they are plain, or if the
    /// last call wanted that layout too. Otherwise it leaves them, so that of two passes that take turns only
    /// one converts.
    ///
    /// # Safety
    ///
    /// A relayout must be one of these weights' dims and type.
    pub(super) unsafe fn for_call(
        &self,
        wanted: &Arrangement,
        threads: usize,
    ) -> Result<Arc<Arranged>> {
        if let (None, Some(lent)) = (wanted, self.lent.get()) {
            return Ok(Arc::clone(lent));
        }
        let (current, is_hit, missed) = self.with_state(|state| {
            let is_hit = state.current.arrangement == *wanted;
            let missed = std::mem::replace(&mut state.missed, (!is_hit).then(|| wanted.clone()));
            (Arc::clone(&state.current), is_hit, missed)
        });
        if is_hit || current.arrangement.is_some() && missed.as_ref() != Some(wanted) {
            return Ok(current);
        }
        // SAFETY: the caller vouches for the relayout.
        let made = unsafe { current.rearranged(wanted, threads) }?;
        let fresh = Holding { current: Arc::clone(&made), missed: None };
        // The old copy is freed only after the lock has been released.
        drop(self.with_state(|state| std::mem::replace(state, fresh)));
        if made.buffer.len() >= LARGE {
            // glibc cannot fit the next aligned buffer of this size into the hole, so a model would keep one for
            // each layer.
            release_freed_memory();
        }
        Ok(made)
    }

    fn current(&self) -> Arc<Arranged> {
        self.with_state(|state| Arc::clone(&state.current))
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut Holding) -> R) -> R {
        without_fork(|| work(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Deferred for WeightStore {
    fn elements(&self) -> Result<*const u8> {
        // SAFETY: the plain layout needs no relayout.
        let plain = || unsafe { self.current().rearranged(&None, 1) }.map(Box::new);
        Ok(self.lent.get_or_try_init(plain)?.buffer.as_ptr())
    }
}

impl Arranged {
    /// # Safety
    ///
    /// A relayout must be one of these weights' dims and type.
    unsafe fn rearranged(
        self: Arc<Self>,
        wanted: &Arrangement,
        threads: usize,
    ) -> Result<Arc<Self>> {
        let from = self.buffer.as_ptr();
        // SAFETY: a buffer is stored with the relayout that made it, each new one has its layout's
        // size, and the caller vouches for `wanted`.
        unsafe {
            match (&self.arrangement, wanted) {
                (None, None) => Ok(self),
                (None, Some(relayout)) => {
                    let buffer = Buffer::lasting(relayout.packed_size())?;
                    relayout.pack(from, buffer.as_ptr(), threads);
                    Ok(Arc::new(Self { arrangement: wanted.clone(), buffer }))
                }
                (Some(own), _) => {
                    let buffer = Buffer::uninit(own.plain_size())?;
                    own.unpack(from, buffer.as_ptr(), threads);
                    Arc::new(Self { arrangement: None, buffer }).rearranged(wanted, threads)
                }
            }
        }
    }
}
