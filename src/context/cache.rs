//! A cache, bounded in entries and in bytes, whose usual hits write to nothing that threads share.
//!
//! Each thread looks first among its own handles to the entries that it used lately, and only then
//! in the shared map. Eviction is second-chance, a close stand-in for least recently used that
//! needs no reordering on a hit.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use crate::Result;
use crate::runtime::fork::without_fork;
use crate::runtime::per_thread::PerThread;

/// The handles that a thread keeps. They may hold as many evicted entries alive.
const RECENT: usize = 64;
/// A larger entry gets no handle, which bounds that memory. Its calls take so long that the shared map does not
/// slow them.
const MAX_RECENT_FOOTPRINT: usize = 256 << 10;

/// The bytes that the entries may take together: this much for each, and at least the minimum.
const BUDGET_PER_ENTRY: usize = 128 << 10;
const MIN_BUDGET: usize = 128 << 20;

/// What a cache holds, with its key.
pub(crate) trait Cached: Any + Send + Sync {
    /// About how many bytes the value keeps alive.
    fn footprint(&self) -> usize;

    /// The value's key, the code that it runs, and the reason for that.
    #[cfg(feature = "tracing")]
    fn describe(&self) -> (&dyn std::fmt::Debug, &str, &str);
}

/// What a context's cache has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Look-ups that found their entry.
    pub hits: u64,
    /// Look-ups that built their entry. A refused call counts as neither.
    pub misses: u64,
    /// Entries dropped to make room.
    pub evictions: u64,
    /// The entries held now.
    pub len: usize,
    /// The most entries that are held.
    pub capacity: usize,
}

struct Entry {
    value: Arc<dyn Cached>,
    hash: u64,
    footprint: usize,
    was_used: AtomicBool,
    is_evicted: AtomicBool,
}

impl Entry {
    #[inline]
    fn value<T: Cached>(&self) -> Option<&T> {
        <dyn Any>::downcast_ref(&*self.value)
    }

    /// Emits the event that the crate's root documents. No lock or claim may be held, since a subscriber may
    /// use the cache.
    #[cfg(feature = "tracing")]
    fn report(&self, cause: Option<&str>) {
        let (key, implementation, reason) = self.value.describe();
        let event = if cause.is_some() { "plan evicted" } else { "plan built" };
        tracing::debug!(target: "onednn::cache", ?key, implementation, reason, cause, "{event}");
    }

    #[inline]
    fn mark_used(&self) {
        // The flag is read first, because a write would take the cache line from every other thread.
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
    }
}

/// The entries that made room, each with the cause.
type Evictions = SmallVec<[(Arc<Entry>, &'static str); 1]>;

#[derive(Default)]
struct Shared {
    /// The entries, oldest first, by the hash of their keys. The key itself is in the value, and is compared in
    /// full.
    entries: LinkedHashMap<u64, Arc<Entry>>,
    /// The footprint of all the entries together.
    footprint: usize,
}

struct Recent([Option<Arc<Entry>>; RECENT]);

impl Default for Recent {
    fn default() -> Self {
        Self([const { None }; RECENT])
    }
}

pub(super) struct Cache {
    capacity: usize,
    budget: usize,
    shared: RwLock<Shared>,
    /// Each thread's handles. Their slots also tally the hits.
    recent: PerThread<Recent>,
    /// The hits of threads that found all of `recent` claimed.
    unclaimed_hits: AtomicU64,
    misses: AtomicU64,
    evictions: AtomicU64,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            budget: capacity.saturating_mul(BUDGET_PER_ENTRY).max(MIN_BUDGET),
            shared: RwLock::new(Shared::default()),
            recent: PerThread::default(),
            unclaimed_hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    /// Lends `work` the value that `matches`, and the `Arc` that owns it. If there is none, `build` makes it.
    #[inline]
    pub(super) fn with_entry<T: Cached, R>(
        &self,
        hash: u64,
        matches: impl Fn(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&T, &Arc<dyn Cached>) -> Result<R>,
    ) -> Result<R> {
        let index = hash as usize % RECENT;
        if let Some(recent) = self.recent.claim()
            && let Some(entry) = &recent.0[index]
            && entry.hash == hash
            && !entry.is_evicted.load(Relaxed)
            && let Some(value) = entry.value().filter(|value| matches(value))
        {
            recent.count();
            entry.mark_used();
            return work(value, &entry.value);
        }
        let (entry, is_hit) = self.find_or_build(hash, matches, build)?;
        let work =
            |entry: &Entry| work(entry.value().expect("it matched, or was built"), &entry.value);
        let Some(mut recent) = self.recent.claim() else {
            self.unclaimed_hits.fetch_add(is_hit.into(), Relaxed);
            return work(&entry);
        };
        if is_hit {
            recent.count();
        }
        let is_light = entry.footprint <= MAX_RECENT_FOOTPRINT;
        work(if is_light { recent.0[index].insert(entry) } else { &entry })
    }

    /// Returns the entry, and whether it was found rather than built.
    #[inline(never)]
    fn find_or_build<T: Cached>(
        &self,
        hash: u64,
        matches: impl Fn(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<(Arc<Entry>, bool)> {
        let found = self.read(|shared| shared.entries.get(&hash).cloned());
        if let Some(entry) = found.filter(|entry| entry.value().is_some_and(&matches)) {
            entry.mark_used();
            return Ok((entry, true));
        }
        // The value is built with no lock held. Two threads may both build a key, and the later one stays.
        let value: Arc<dyn Cached> = Arc::new(build()?);
        let footprint = value.footprint();
        let is_kept = self.capacity > 0 && footprint <= self.budget;
        let (was_used, is_evicted) = (AtomicBool::new(false), AtomicBool::new(!is_kept));
        let entry = Arc::new(Entry { value, hash, footprint, was_used, is_evicted });
        self.misses.fetch_add(1, Relaxed);
        let insert = |shared: &mut _| self.insert(shared, Arc::clone(&entry));
        let evicted = if is_kept { self.write(insert) } else { Evictions::new() };
        for (old, _) in &evicted {
            old.is_evicted.store(true, Relaxed);
            self.evictions.fetch_add(1, Relaxed);
        }
        #[cfg(feature = "tracing")]
        {
            entry.report(None);
            evicted.iter().for_each(|(old, cause)| old.report(Some(cause)));
        }
        Ok((entry, false))
    }

    /// Returns the entries that made room, so that they are dropped after the lock.
    fn insert(&self, shared: &mut Shared, entry: Arc<Entry>) -> Evictions {
        let Shared { entries, footprint } = shared;
        let mut evicted = Evictions::new();
        if let Some(replaced) = entries.remove(&entry.hash) {
            *footprint -= replaced.footprint;
            evicted.push((replaced, "replaced"));
        }
        *footprint += entry.footprint;
        // The second chances are counted, since hits on other threads could renew them for ever.
        let mut chances = entries.len();
        while (entries.len() >= self.capacity || *footprint > self.budget)
            && let Some((hash, oldest)) = entries.pop_front()
        {
            if chances > 0 && oldest.was_used.swap(false, Relaxed) {
                chances -= 1;
                entries.insert(hash, oldest);
            } else {
                *footprint -= oldest.footprint;
                let was_full = entries.len() + 1 >= self.capacity;
                evicted.push((oldest, if was_full { "capacity" } else { "memory" }));
            }
        }
        entries.insert(entry.hash, entry);
        evicted
    }

    pub(super) fn clear(&self) {
        let Shared { entries, .. } = self.write(std::mem::take);
        entries.values().for_each(|entry| entry.is_evicted.store(true, Relaxed));
        self.recent.idle().for_each(|mut recent| *recent = Recent::default());
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.recent.tally() + self.unclaimed_hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
            len: self.read(|shared| shared.entries.len()),
            capacity: self.capacity,
        }
    }

    fn read<R>(&self, work: impl FnOnce(&Shared) -> R) -> R {
        without_fork(|| work(&self.shared.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn write<R>(&self, work: impl FnOnce(&mut Shared) -> R) -> R {
        without_fork(|| work(&mut self.shared.write().unwrap_or_else(PoisonError::into_inner)))
    }
}
