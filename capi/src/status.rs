//! How a failure reaches C: as a status, and a message for the calling thread.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_char;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The outcome of a call. Take any value but `ONEDNN_RS_OK` as a failure: more may be added.
pub type onednn_rs_status = i32;

/// Success.
pub const ONEDNN_RS_OK: onednn_rs_status = 0;
/// An argument makes no sense. Nothing was written.
pub const ONEDNN_RS_INVALID_ARGUMENT: onednn_rs_status = 1;
/// The call makes sense, but this library or backend cannot run it. Nothing was written.
pub const ONEDNN_RS_UNSUPPORTED: onednn_rs_status = 2;
/// Memory could not be had. Nothing was written.
pub const ONEDNN_RS_OUT_OF_MEMORY: onednn_rs_status = 3;
/// A fault in this library or in oneDNN. The outputs may be partly written.
pub const ONEDNN_RS_INTERNAL_ERROR: onednn_rs_status = 4;
/// The loaded oneDNN cannot replace the one that this library was built for. Nothing was written.
pub const ONEDNN_RS_WRONG_LIBRARY: onednn_rs_status = 5;

const MESSAGE_SIZE: usize = 1024;

thread_local! {
    // An array has no destructor, so it still works in the host's own destructors.
    static MESSAGE: Cell<[u8; MESSAGE_SIZE]> = const { Cell::new([0; MESSAGE_SIZE]) };
}

/// Why this thread's latest failed call failed, or "" if none has. The string lasts as long as the
/// thread, and the next failure rewrites it.
#[unsafe(no_mangle)]
pub extern "C" fn onednn_rs_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Boxed, so that success is returned in a register.
pub(crate) struct Failure(Box<(onednn_rs_status, String)>);

impl Failure {
    #[cold]
    pub(crate) fn new(status: onednn_rs_status, message: impl Display) -> Self {
        Self(Box::new((status, message.to_string())))
    }

    #[cold]
    pub(crate) fn invalid(what: &str, expected: impl Display, found: impl Display) -> Self {
        let message = format_args!("invalid {what}: expected {expected}, got {found}");
        Self::new(ONEDNN_RS_INVALID_ARGUMENT, message)
    }

    #[cold]
    pub(crate) fn unsupported(what: impl Display, instead: impl Display) -> Self {
        Self::new(ONEDNN_RS_UNSUPPORTED, format_args!("{what} is unsupported; {instead}"))
    }

    #[cfg(not(feature = "layers"))]
    pub(crate) fn without_layers(what: impl Display) -> Self {
        Self::unsupported(
            what,
            "this library has no layers, so build it with -DONEDNN_RS_LAYERS=ON",
        )
    }

    /// Says which tensor is at fault.
    #[cold]
    pub(crate) fn about(self, name: impl Display) -> Self {
        let (status, message) = *self.0;
        Self::new(status, format_args!("{name}: {message}"))
    }

    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("unknown");
        Self::new(ONEDNN_RS_INTERNAL_ERROR, format_args!("internal error: {text}"))
    }

    #[cold]
    fn report(self) -> onednn_rs_status {
        let (status, text) = *self.0;
        let mut message = [0; MESSAGE_SIZE];
        let len = (0..MESSAGE_SIZE).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
        message[..len].copy_from_slice(&text.as_bytes()[..len]);
        MESSAGE.set(message);
        status
    }
}

impl From<onednn::Error> for Failure {
    #[cold]
    fn from(error: onednn::Error) -> Self {
        let status = match error {
            onednn::Error::Unsupported { .. } => ONEDNN_RS_UNSUPPORTED,
            onednn::Error::WrongLibrary { .. } => ONEDNN_RS_WRONG_LIBRARY,
            onednn::Error::OutOfMemory { .. } => ONEDNN_RS_OUT_OF_MEMORY,
            onednn::Error::Library { .. } => ONEDNN_RS_INTERNAL_ERROR,
            _ => ONEDNN_RS_INVALID_ARGUMENT,
        };
        Self::new(status, error)
    }
}

/// Runs the body of an exported function, and lets neither an error nor a panic out.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> onednn_rs_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ONEDNN_RS_OK,
        Ok(Err(failure)) => failure.report(),
        Err(payload) => Failure::from_panic(payload).report(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> String {
        let bytes = MESSAGE.get();
        std::ffi::CStr::from_bytes_until_nul(&bytes).unwrap().to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("fixed text")), ONEDNN_RS_INTERNAL_ERROR);
        assert_eq!(message(), "internal error: fixed text");
        assert_eq!(guard(|| panic!("{}", message().len())), ONEDNN_RS_INTERNAL_ERROR);
        assert_eq!(message(), "internal error: 26");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        guard(|| Err(Failure::new(ONEDNN_RS_UNSUPPORTED, "é".repeat(MESSAGE_SIZE))));
        assert_eq!(message(), "é".repeat(MESSAGE_SIZE / 2 - 1));
    }
}
