//! The copies of some weights in layouts that oneDNN chose.

use std::any::Any;
use std::panic::RefUnwindSafe;

use once_cell::race::OnceBox;

use super::buffer::Buffer;
use crate::Result;

const MAX_PACKS: usize = 4;

/// Each is set once and with no lock, so that readers need none, and a fork can catch none held.
#[derive(Default)]
pub(crate) struct Packs([OnceBox<Pack>; MAX_PACKS]);

struct Pack {
    key: Box<dyn Any + Send + Sync>,
    buffer: Buffer,
}

// A pack is stored only once it is whole, and the feature must take no trait from a view.
impl RefUnwindSafe for Packs {}

impl Packs {
    /// The copy for `key`, which `make` fills if it is new. `None` if there is no room for another.
    pub(crate) fn get_or_make<K: Any + Clone + Eq + Send + Sync>(
        &self,
        key: &K,
        make: impl Fn() -> Result<Buffer>,
    ) -> Result<Option<&Buffer>> {
        for slot in &self.0 {
            let pack = slot.get_or_try_init(|| {
                make().map(|buffer| Box::new(Pack { key: Box::new(key.clone()), buffer }))
            })?;
            if pack.key.downcast_ref() == Some(key) {
                return Ok(Some(&pack.buffer));
            }
        }
        Ok(None)
    }

    pub(crate) fn size(&self) -> usize {
        self.0.iter().filter_map(OnceBox::get).map(|pack| pack.buffer.len()).sum()
    }
}
