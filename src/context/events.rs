//! What the cache tells `tracing`. The crate's root documents these names.

use std::fmt;

use super::Cached;

const TARGET: &str = "onednn::cache";

pub(super) fn built(entry: &Cached) {
    let (implementation, reason) = choice(entry);
    tracing::debug!(target: TARGET, key = ?Key(entry), implementation, reason, "plan built");
}

pub(super) fn evicted(entry: &Cached, cause: &str) {
    let (implementation, reason) = choice(entry);
    tracing::debug!(target: TARGET, key = ?Key(entry), implementation, reason, cause, "plan evicted");
}

/// The code that an entry runs, and why.
fn choice(entry: &Cached) -> (&str, &str) {
    match entry {
        Cached::Program(keyed) => {
            (&keyed.program.report.implementation, keyed.program.report.reason)
        }
        Cached::Primitive { primitive, .. } => {
            (primitive.desc().implementation(), "`Context::primitive` asked for it")
        }
    }
}

struct Key<'a>(&'a Cached);

impl fmt::Debug for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Key");
        match self.0 {
            Cached::Program(keyed) => keyed.debug_key(&mut fields),
            Cached::Primitive { operation, threads, .. } => {
                fields.field("operation", operation).field("threads", threads);
            }
        }
        fields.finish()
    }
}
