//! A bounded cache whose usual hits write to no memory that another thread uses.
//!
//! Each thread looks first among its own handles to the entries that it used lately, and only then
//! in the shared map. Eviction is second-chance, a close stand-in for least recently used that
//! needs no reordering on a hit.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use hashlink::LinkedHashMap;

use super::per_thread::PerThread;
use crate::Result;

/// The handles that a thread keeps. They may hold as many evicted entries alive.
const RECENT: usize = 64;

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

struct Entry<T> {
    value: T,
    hash: u64,
    was_used: AtomicBool,
    is_evicted: AtomicBool,
}

impl<T> Entry<T> {
    #[inline]
    fn mark_used(&self) {
        // Read first: a write would take the cache line from every other thread.
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
    }
}

type Entries<T> = LinkedHashMap<u64, Arc<Entry<T>>>;

struct Recent<T>([Option<Arc<Entry<T>>>; RECENT]);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self([const { None }; RECENT])
    }
}

pub(crate) struct Cache<T> {
    capacity: usize,
    /// Oldest first, by the hash of the key. The key itself is in the value, and is compared in full.
    entries: RwLock<Entries<T>>,
    /// It tallies the hits among a thread's own handles.
    recent: PerThread<Recent<T>>,
    shared_hits: AtomicU64,
    misses: AtomicU64,
    evictions: AtomicU64,
}

impl<T> Cache<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            entries: RwLock::default(),
            recent: PerThread::default(),
            shared_hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    /// Lends `work` the value that `matches`, which `build` makes if there is none.
    #[inline]
    pub(crate) fn with_entry<R>(
        &self,
        hash: u64,
        matches: impl Fn(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&T) -> Result<R>,
    ) -> Result<R> {
        let Some(mut recent) = self.recent.claim() else {
            return work(&self.find_or_build(hash, matches, build)?.value);
        };
        let index = hash as usize % RECENT;
        if let Some(entry) = &recent.0[index]
            && entry.hash == hash
            && !entry.is_evicted.load(Relaxed)
            && matches(&entry.value)
        {
            recent.count();
            entry.mark_used();
            return work(&entry.value);
        }
        work(&recent.0[index].insert(self.find_or_build(hash, matches, build)?).value)
    }

    #[inline(never)]
    fn find_or_build(
        &self,
        hash: u64,
        matches: impl Fn(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<Entry<T>>> {
        let found = self.entries.read().unwrap_or_else(PoisonError::into_inner).get(&hash).cloned();
        if let Some(entry) = found.filter(|entry| matches(&entry.value)) {
            self.shared_hits.fetch_add(1, Relaxed);
            entry.mark_used();
            return Ok(entry);
        }
        // Built with no lock held. Two threads may both build a key, and the later one stays.
        let is_evicted = AtomicBool::new(self.capacity == 0);
        let entry =
            Arc::new(Entry { value: build()?, hash, was_used: AtomicBool::new(false), is_evicted });
        self.misses.fetch_add(1, Relaxed);
        if self.capacity > 0
            && let Some(evicted) = self.insert(Arc::clone(&entry))
        {
            evicted.is_evicted.store(true, Relaxed);
            self.evictions.fetch_add(1, Relaxed);
        }
        Ok(entry)
    }

    /// Returns the entry that made room, so that it is dropped after the lock.
    fn insert(&self, entry: Arc<Entry<T>>) -> Option<Arc<Entry<T>>> {
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        let mut evicted = entries.remove(&entry.hash);
        // Counted, since hits on other threads could renew every chance for ever.
        let mut chances = entries.len();
        while entries.len() >= self.capacity
            && let Some((hash, oldest)) = entries.pop_front()
        {
            if chances > 0 && oldest.was_used.swap(false, Relaxed) {
                chances -= 1;
                entries.insert(hash, oldest);
            } else {
                evicted = Some(oldest);
            }
        }
        entries.insert(entry.hash, entry);
        evicted
    }

    pub(super) fn clear(&self) {
        let entries =
            std::mem::take(&mut *self.entries.write().unwrap_or_else(PoisonError::into_inner));
        entries.values().for_each(|entry| entry.is_evicted.store(true, Relaxed));
        self.recent.idle().for_each(|mut recent| *recent = Recent::default());
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.recent.tally() + self.shared_hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
            len: self.entries.read().unwrap_or_else(PoisonError::into_inner).len(),
            capacity: self.capacity,
        }
    }
}
