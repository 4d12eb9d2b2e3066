//! Asks the OpenMP runtimes of the host to which cores they bind their threads.
//!
//! GCC's runtime pins the main thread as it loads, which may be before any of our code runs. Only
//! the runtime then knows which cores the process had.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ops::BitOr;
use core::ptr::NonNull;
use std::collections::BTreeSet;
use std::ffi::CString;
use std::string::String;
use std::vec::Vec;
use std::{env, fs, vec};

use super::affinity::Cores;

const BINDING_VARIABLES: [&str; 4] =
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
/// How the file names of GCC's, LLVM's and Intel's runtimes begin. Python's wheels add a hash.
const RUNTIME_NAMES: [&str; 3] = ["libgomp", "libomp", "libiomp"];

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Option<NonNull<c_void>>;
    fn dlsym(library: NonNull<c_void>, name: *const c_char) -> Option<NonNull<c_void>>;
    fn dlclose(library: NonNull<c_void>) -> c_int;
}

/// The cores of one runtime's places.
pub(super) struct Places {
    /// The place of the runtime's initial thread.
    pub(super) first: Cores,
    pub(super) all: Cores,
}

impl Places {
    /// Whether the environment may have told a runtime to bind its threads.
    pub(super) fn are_requested() -> bool {
        BINDING_VARIABLES.iter().any(|name| env::var_os(name).is_some())
    }

    /// Runtimes are found by their files, since Python loads one without making its symbols global.
    pub(super) fn of_each_runtime() -> Vec<Self> {
        // A static program has loaded no library, and glibc warns if one refers to `dlopen`.
        if cfg!(target_feature = "crt-static") {
            return Vec::new();
        }
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        runtime_paths(&maps).into_iter().filter_map(|path| Runtime::at(path)?.places()).collect()
    }
}

fn runtime_paths(maps: &str) -> BTreeSet<&str> {
    let is_runtime = |path: &&str| {
        let file = path.rsplit('/').next().unwrap_or_default();
        RUNTIME_NAMES.iter().any(|name| file.starts_with(name))
    };
    maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).filter(is_runtime).collect()
}

/// A handle that keeps a runtime loaded.
struct Runtime(NonNull<c_void>);

impl Runtime {
    fn at(path: &str) -> Option<Self> {
        let path = CString::new(path).ok()?;
        // SAFETY: the path ends in NUL, and `RTLD_NOLOAD` refuses a library that is not loaded yet.
        unsafe { dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) }.map(Self)
    }

    fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open until `self` is dropped, and the name ends in NUL.
        unsafe { dlsym(self.0, name.as_ptr()) }
    }

    fn places(&self) -> Option<Places> {
        type Symbol = NonNull<c_void>;
        type CountPlaces = unsafe extern "C" fn() -> c_int;
        type CountCores = unsafe extern "C" fn(place: c_int) -> c_int;
        type ListCores = unsafe extern "C" fn(place: c_int, numbers: *mut c_int);

        // SAFETY: each symbol was found, and OpenMP 4.5 gives it this signature.
        let (count_places, count_cores, list_cores) = unsafe {
            (
                transmute::<Symbol, CountPlaces>(self.symbol(c"omp_get_num_places")?),
                transmute::<Symbol, CountCores>(self.symbol(c"omp_get_place_num_procs")?),
                transmute::<Symbol, ListCores>(self.symbol(c"omp_get_place_proc_ids")?),
            )
        };
        // SAFETY: the handle keeps the code loaded, and the list has the length that it asks for.
        let cores_of = |place| unsafe {
            let mut numbers = vec![0; count_cores(place).try_into().unwrap_or(0)];
            list_cores(place, numbers.as_mut_ptr());
            Cores::numbered(&numbers)
        };
        // SAFETY: the handle keeps the code loaded, and the function takes no argument.
        let mut places = (0..unsafe { count_places() }).map(cores_of);
        let first = places.next()?;
        Some(Places { first, all: places.fold(first, Cores::bitor) })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // SAFETY: the handle came from `dlopen`, and only this call closes it.
        unsafe { dlclose(self.0) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_runtime_is_listed_once_whatever_its_folder() {
        let maps = "\
            7f00-7f01 r--p 0000 fe:00 11    /my env/torch.libs/libgomp-a34b3233.so.1\n\
            7f01-7f02 r-xp 1000 fe:00 11    /my env/torch.libs/libgomp-a34b3233.so.1\n\
            7f02-7f03 rw-p 0000 00:00 0     [heap]\n\
            7f03-7f04 r--p 0000 fe:00 12    /opt/libomp/libc.so.6\n\
            7f04-7f05 r--p 0000 fe:00 13    /opt/libiomp5.so\n";
        let expected = ["/my env/torch.libs/libgomp-a34b3233.so.1", "/opt/libiomp5.so"];
        assert_eq!(super::runtime_paths(maps), expected.into());
    }
}
