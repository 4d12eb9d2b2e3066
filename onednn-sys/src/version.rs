//! The loader takes any `libdnnl.so.3`, which need not be the one that the build has checked.

use core::ffi::c_int;
use core::fmt::{self, Display};

use crate::{
    DNNL_RUNTIME_NONE, DNNL_RUNTIME_OMP, DNNL_RUNTIME_SEQ, DNNL_RUNTIME_SYCL, DNNL_RUNTIME_TBB,
    DNNL_RUNTIME_THREADPOOL, dnnl_version, dnnl_version_t,
};

unsafe extern "C" {
    safe fn dnnl_rs_header_version() -> &'static dnnl_version_t;
}

/// The version and the thread runtime of one build of oneDNN.
///
/// ```
/// use onednn_sys::Build;
///
/// let (loaded, linked) = (Build::loaded(), Build::linked());
/// assert!(loaded.can_replace(linked), "found oneDNN {loaded} in place of {linked}");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Build {
    version: [c_int; 3],
    runtime: c_int,
}

impl Build {
    /// The library that this crate was compiled for.
    pub fn linked() -> Self {
        Self::of(dnnl_rs_header_version())
    }

    /// The library in this process.
    pub fn loaded() -> Self {
        // SAFETY: every version of the library returns a static that begins with these fields.
        Self::of(unsafe { &*dnnl_version() })
    }

    /// The major, minor and patch numbers.
    pub fn version(self) -> [c_int; 3] {
        self.version
    }

    /// One of the `DNNL_RUNTIME_` constants. Rayon, and the workers of the `onednn` crate, are
    /// [`DNNL_RUNTIME_THREADPOOL`].
    pub fn cpu_runtime(self) -> c_int {
        self.runtime
    }

    /// Whether this has the runtime and the major version of `other`, and no older a minor one.
    pub fn can_replace(self, other: Self) -> bool {
        let ([major, minor, _], [other_major, other_minor, _]) = (self.version, other.version);
        self.runtime == other.runtime && major == other_major && minor >= other_minor
    }

    fn of(raw: &dnnl_version_t) -> Self {
        Self { version: [raw.major, raw.minor, raw.patch], runtime: raw.cpu_runtime as c_int }
    }
}

impl Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.version;
        let runtime = match self.runtime {
            DNNL_RUNTIME_NONE => "no CPU runtime",
            DNNL_RUNTIME_SEQ => "sequential",
            DNNL_RUNTIME_OMP => "OpenMP",
            DNNL_RUNTIME_TBB => "TBB",
            DNNL_RUNTIME_THREADPOOL => "threadpool",
            DNNL_RUNTIME_SYCL => "SYCL",
            _ => "unknown runtime",
        };
        write!(f, "{major}.{minor}.{patch} ({runtime})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_library_as_new_and_with_the_same_runtime_can_replace_another() {
        let build = |version, runtime| Build { version, runtime };
        let linked = build([3, 12, 1], DNNL_RUNTIME_OMP);
        for version in [[3, 12, 0], [3, 12, 1], [3, 13, 0]] {
            assert!(build(version, DNNL_RUNTIME_OMP).can_replace(linked));
            assert!(!build(version, DNNL_RUNTIME_SEQ).can_replace(linked));
        }
        for version in [[2, 12, 1], [3, 11, 9], [4, 12, 1]] {
            assert!(!build(version, DNNL_RUNTIME_OMP).can_replace(linked));
        }
    }
}
