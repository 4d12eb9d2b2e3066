//! The tensors that an operator holds between calls.

use std::fmt;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;

use super::{Element, Input, Tensor, TensorMut, TensorRef};
use crate::{Error, Result};

/// A tensor that an operator can hold for `'a`, such as a mask or a bias: a view, or a reference to
/// any of this crate's [`Input`]s.
///
/// For an input of your own, implement this trait too, or pass its [`tensor`](Input::tensor). If a
/// setting has no view, as a reversed array has none, each call that reads it returns the error.
///
/// ```
/// use onednn::{Softmax, Tensor};
///
/// let bias = Tensor::from_vec(vec![0.0_f32, 1.0, 7.0], &[3])?;
/// let softmax = Softmax::new(0).bias(&bias).mask(&[true, true, false]);
/// assert_eq!(softmax.apply([1.0_f32, 0.0, 0.0])?.as_slice::<f32>()?, [0.5, 0.5, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "an operator cannot hold a `{Self}`",
    note = "a setting borrows its tensor: pass `&tensor`, a view, or `input.tensor()?`"
)]
pub trait Setting<'a> {
    /// A view of all the elements.
    fn into_view(self) -> Result<TensorRef<'a>>;
}

impl<'a> Setting<'a> for TensorRef<'a> {
    #[inline]
    fn into_view(self) -> Result<TensorRef<'a>> {
        Ok(self)
    }
}

// An operator may outlive a reference to a view, so this impl rules out one for every `&'a impl Input`.
impl<'a> Setting<'a> for &TensorRef<'a> {
    #[inline]
    fn into_view(self) -> Result<TensorRef<'a>> {
        Ok(*self)
    }
}

/// Makes a reference to an [`Input`] a setting.
macro_rules! borrowed_setting {
    ([$($generics:tt)*] $input:ty) => {
        impl<'a, $($generics)*> $crate::Setting<'a> for &'a $input {
            #[inline]
            fn into_view(self) -> $crate::Result<$crate::TensorRef<'a>> {
                <$input as $crate::Input>::tensor(self)
            }
        }
    };
}

pub(crate) use borrowed_setting;

borrowed_setting!([] Tensor);
borrowed_setting!([] TensorMut<'_>);
borrowed_setting!([] f32);
borrowed_setting!([] f64);
borrowed_setting!(['i] dyn Input + 'i);
borrowed_setting!([T: Element] [T]);
borrowed_setting!([T: Element] Vec<T>);
borrowed_setting!([T: Element, const N: usize] [T; N]);
borrowed_setting!([T: Input + ?Sized] &T);
borrowed_setting!([T: Input + ?Sized] Box<T>);
borrowed_setting!([T: Input + ?Sized] Rc<T>);
borrowed_setting!([T: Input + ?Sized] Arc<T>);

impl<'a, T: Input + ?Sized> Setting<'a> for &'a mut T {
    #[inline]
    fn into_view(self) -> Result<TensorRef<'a>> {
        T::tensor(self)
    }
}

/// A setting as an operator keeps it.
#[derive(Clone, Copy, Default)]
pub(crate) enum Held<'a> {
    #[default]
    Unset,
    View(TensorRef<'a>),
    /// A setter cannot fail and an operator is `Copy`, so the error waits here as text: what is
    /// unsupported, and on a second line what to do instead.
    Refused([u8; REFUSAL_SIZE]),
}

/// A refusal of this size takes no more room than a view.
const REFUSAL_SIZE: usize = 200;

impl<'a> Held<'a> {
    #[inline]
    pub(crate) fn new(setting: impl Setting<'a>) -> Self {
        setting.into_view().map_or_else(Self::refused, Self::View)
    }

    #[cold]
    pub(crate) fn refused(error: Error) -> Self {
        let mut text = [b' '; REFUSAL_SIZE];
        // Writing fails only if the text is too long, and it is then cut.
        let _ = match error {
            Error::Unsupported { what, instead } => write!(&mut text[..], "{what}\n{instead}"),
            other => write!(&mut text[..], "the tensor of a setting\n{other}"),
        };
        Self::Refused(text)
    }

    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        !matches!(self, Self::Unset)
    }

    #[inline]
    pub(crate) fn view(&self) -> Result<Option<&TensorRef<'a>>> {
        match self {
            Self::Unset => Ok(None),
            Self::View(view) => Ok(Some(view)),
            Self::Refused(text) => {
                let text = String::from_utf8_lossy(text);
                let (what, instead) = text.split_once('\n').unwrap_or((&text, ""));
                Err(Error::unsupported(what, instead.trim_end()))
            }
        }
    }
}

impl fmt::Debug for Held<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.view() {
            Ok(view) => view.fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}
