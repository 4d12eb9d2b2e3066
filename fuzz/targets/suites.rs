//! Reads any bytes as a suite file. Each case that comes out must be one that can be run.
#![no_main]

use onednn_bench::{choices, shapes, suite};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let suite = suite::Reading::default().parse("", file, None).unwrap_or_default();
    for case in suite.groups.iter().map(|group| &group[0].case) {
        let [outer, len, inner] = case.extents();
        assert!(case.elements() > 0 && case.elements() == outer * len * inner, "{case}");
        let parts = case.shapes.parts().iter().map(|dims| dims.iter().product::<usize>());
        let terms = if case.op == choices::Op::Sum { parts.len() } else { 1 };
        if !case.op.row().is_layer && !case.op.row().broadcasts {
            assert_eq!(parts.sum::<usize>(), terms * case.elements(), "{case}");
        }
        assert_eq!(case.shapes.to_string().parse::<shapes::Shapes>().unwrap(), case.shapes);
    }
});
