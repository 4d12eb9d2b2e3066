//! Contexts, their counts, and the version.

use std::ffi::{CStr, c_void};
use std::ptr;

use onednn::DataType;
use onednn_rs::*;

use crate::mirror::handles::{Context, SETTINGS};
use crate::support::*;

impl Context {
    fn softmax(&self, len: usize, data_type: DataType) -> Outcome {
        let x = Buffer::new(&[len], data_type, 0);
        let op = onednn_rs_op { context: self.0, ..op(ONEDNN_RS_SOFTMAX) };
        run(&op, ONEDNN_RS_FORWARD, &[x.tensor()], &[write(x.tensor())])
    }

    fn stats(&self) -> (u64, u64, u64, usize, usize) {
        let mut stats =
            onednn_rs_stats { struct_size: size_of::<onednn_rs_stats>(), ..Default::default() };
        // SAFETY: the context is alive or null, and the size is set.
        outcome(unsafe { onednn_rs_context_stats(self.0, &mut stats) }).unwrap();
        (stats.hits, stats.misses, stats.evictions, stats.len, stats.capacity)
    }
}

#[test]
fn a_context_counts_its_calls_and_keeps_the_counts_when_cleared() {
    let context = Context::new(&SETTINGS);
    for len in [1, 1, 1, 1, 1, 2, 3] {
        context.softmax(len, DataType::F32).unwrap();
    }
    assert_eq!(context.stats(), (4, 3, 1, 2, 2));
    // SAFETY: the context is alive.
    outcome(unsafe { onednn_rs_context_clear(context.0) }).unwrap();
    assert_eq!(context.stats(), (4, 3, 1, 0, 2));
}

#[test]
fn null_is_the_global_context() {
    let global = Context(ptr::null_mut());
    let (_, misses, ..) = global.stats();
    global.softmax(777, DataType::F32).unwrap();
    assert!(global.stats().1 > misses);
}

#[test]
fn the_backend_decides_what_can_run() {
    let f64_on = |backend| {
        Context::new(&onednn_rs_settings { backend, ..SETTINGS }).softmax(4, DataType::F64)
    };
    assert_refused(f64_on(ONEDNN_RS_BACKEND_ONEDNN), ONEDNN_RS_UNSUPPORTED, "f64");
    assert_eq!(f64_on(ONEDNN_RS_BACKEND_AUTO), Ok(()));
    assert_eq!(f64_on(ONEDNN_RS_BACKEND_NATIVE), Ok(()));
}

#[test]
fn bad_settings_make_no_context() {
    let mut context = ptr::null_mut();
    for (words, settings) in [
        ("invalid settings", ptr::null()),
        ("struct_size", &onednn_rs_settings { struct_size: 8, ..SETTINGS } as *const _),
        ("invalid backend", &onednn_rs_settings { backend: 3, ..SETTINGS }),
        ("invalid thread count", &onednn_rs_settings { threads: u32::MAX, ..SETTINGS }),
    ] {
        // SAFETY: each pointer is null or comes from a reference.
        let status = unsafe { onednn_rs_context_new(settings, &mut context) };
        assert_refused(outcome(status), ONEDNN_RS_INVALID_ARGUMENT, words);
        assert!(context.is_null());
    }
    // SAFETY: as above.
    let status = unsafe { onednn_rs_context_new(&SETTINGS, ptr::null_mut()) };
    assert_refused(outcome(status), ONEDNN_RS_INVALID_ARGUMENT, "invalid context");
}

#[test]
fn nothing_past_the_settings_of_an_older_header_is_read() {
    unsafe extern "C" fn refuse(
        _: *mut c_void,
        _: unsafe extern "C" fn(*mut c_void),
        _: *mut c_void,
    ) -> i32 {
        0
    }

    // A pool needs a thread count, so reading this one is an error.
    let with_pool = onednn_rs_settings { submit: Some(refuse), ..SETTINGS };
    // SAFETY: both pointers come from references.
    let status = unsafe { onednn_rs_context_new(&with_pool, &mut ptr::null_mut()) };
    assert_refused(outcome(status), ONEDNN_RS_INVALID_ARGUMENT, "thread count of the pool");
    Context::new(&onednn_rs_settings { struct_size: 24, ..with_pool })
        .softmax(4, DataType::F32)
        .unwrap();
}

#[test]
fn counts_fill_no_more_than_both_sides_know() {
    #[repr(C)]
    struct Newer(onednn_rs_stats, u64);

    let context = Context::new(&SETTINGS);
    let fill = |stats: *mut Newer| {
        // SAFETY: the context is alive, and the struct is null or at least as large as it says.
        outcome(unsafe { onednn_rs_context_stats(context.0, stats.cast()) })
    };
    assert_refused(fill(ptr::null_mut()), ONEDNN_RS_INVALID_ARGUMENT, "invalid stats");
    let mut stats = Newer(onednn_rs_stats::default(), 7);
    assert_refused(fill(&mut stats), ONEDNN_RS_INVALID_ARGUMENT, "struct_size");
    assert_eq!(stats.0, onednn_rs_stats::default());

    stats.0.struct_size = size_of::<Newer>();
    fill(&mut stats).unwrap();
    assert_eq!((stats.0.struct_size, stats.0.capacity, stats.1), (size_of_val(&stats.0), 2, 7));
}

#[test]
fn the_version_is_the_package_s() {
    // SAFETY: the string is static and ends in NUL.
    let version = unsafe { CStr::from_ptr(onednn_rs_version()) };
    assert_eq!(version.to_str(), Ok(env!("CARGO_PKG_VERSION")));
}
