//! What a case of a layer holds beyond other cases. Only running one needs the feature `layers`.

mod fused;
pub mod slides;
mod window;

pub use fused::Fused;
pub use window::{Sizes, Window};
