//! Elements that are stored in another order than their view describes.

use std::any::Any;
use std::panic::RefUnwindSafe;

use crate::Result;

/// The owner of a view's elements, which has yet to put them where the view's layout has them.
pub(crate) trait Deferred: Any + Send + Sync + RefUnwindSafe {
    /// The address of the elements in the view's layout. They stay there, unchanged, while `self` lives.
    fn elements(&self) -> Result<*const u8>;
}
