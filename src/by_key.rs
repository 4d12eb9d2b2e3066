//! Equality for the parts of a cache's key that hold floats.

/// Implements `Eq` and `Hash` by a method `key`, which gives the bits of any float.
macro_rules! compared_by_key {
    ($type:ty) => {
        impl PartialEq for $type {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            #[inline]
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.key().hash(state);
            }
        }
    };
}

pub(crate) use compared_by_key;
