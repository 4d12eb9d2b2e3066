//! Packed weights, in a build that may lack the feature `layers`.

use onednn::Input;
use onednn_catalog::Views;
use onednn_catalog::name::W;

/// By default it holds none.
#[derive(Default)]
pub(super) struct Packed(Option<Box<dyn Input>>);

impl Packed {
    /// Packs the weights among the views, if there are any.
    pub(super) fn of(views: &Views<'_>) -> Self {
        Self(views.get(&W).map(|_w| {
            #[cfg(feature = "layers")]
            return Box::new(onednn::PackedWeights::new(_w).unwrap()) as _;
            #[cfg(not(feature = "layers"))]
            unreachable!("only layers have weights");
        }))
    }

    pub(super) fn replace_in<'a>(&'a self, views: &mut Views<'a>) {
        views.extend(self.0.iter().map(|packed| (W, packed.tensor().unwrap())));
    }
}
