//! Tags, descriptors and memory.

use std::collections::HashSet;

use onednn::DataType::{Bool, F32, I8};
use onednn::Error;
use onednn::primitive::{Attributes, Eltwise, FormatTag, Memory, MemoryDesc, Operation, PostOp};
use onednn_test_support::primitive::tensor::offsets;
use onednn_test_support::primitive::{library_tags, row_major, strided, tagged};

#[test]
fn aliases_name_the_same_tags_as_letters() {
    for (alias, letters) in [
        ("x", "a"),
        ("cn", "ba"),
        ("ntc", "bac"),
        ("chwn", "bcda"),
        ("nCdhw16c", "aBcde16b"),
        ("hwio", "cdba"),
        ("gOIhw8i8o", "aBCde8c8b"),
    ] {
        assert_eq!(alias.parse::<FormatTag>().unwrap().to_string(), letters);
    }
}

#[test]
fn every_tag_of_onednn_parses_and_lays_a_tensor_out_as_it_is_spelled() {
    for (name, rank) in library_tags() {
        let dims = &[3, 65, 17, 2, 5, 2, 2, 2, 2, 2, 2, 2][..rank];
        // A descriptor is refused unless the library's layout is the one that the letters give.
        assert_eq!(tagged(dims, name).blocks().is_empty(), rank == name.len());
    }
}

#[test]
fn text_that_names_no_layout_is_refused() {
    for text in
        ["", "aa", "ac", "aB", "ab8b", "aB7b", "8a", "any8a", "nchx", "abcdefghijklm", "undef", "é"]
    {
        let outcome = text.parse::<FormatTag>();
        assert!(matches!(outcome, Err(Error::Invalid { .. })), "{text}");
    }
}

#[test]
fn a_blocked_layout_is_as_its_tag_spells_it() {
    let desc = tagged(&[2, 19, 3], "aBc8b");
    assert_eq!(desc.padded_dims(), [2, 24, 3]);
    assert_eq!(desc.strides().unwrap(), [72, 24, 8]);
    assert_eq!((desc.blocks()[0].axis(), desc.blocks()[0].size()), (1, 8));
    assert_eq!(desc.size(), 2 * 24 * 3 * 4);
}

#[test]
fn the_size_reaches_exactly_to_the_last_element() {
    assert_eq!(strided(&[2, 3], &[10, 1]).size(), 13 * 4);
    assert_eq!(strided(&[4], &[0]).size(), 4);
    assert_eq!(strided(&[4, 0], &[7, 7]).size(), 0);
    assert_eq!(tagged(&[4], "any").size(), 0);
}

#[test]
fn descriptors_of_the_same_bytes_are_equal() {
    let column = [strided(&[4, 1], &[1, 3]), tagged(&[4, 1], "ba"), row_major(&[4, 1])];
    assert_eq!(HashSet::from(column).len(), 1);

    let scalar = row_major(&[1]);
    assert_eq!(MemoryDesc::new(&[], F32, FormatTag::A).unwrap(), scalar);
    assert_eq!(strided(&[], &[]), scalar);
    assert_ne!(tagged(&[4, 2], "ba"), row_major(&[4, 2]));
}

#[test]
fn a_descriptor_that_cannot_be_is_refused() {
    use Error::{DataType, Invalid, Overflow, Overlap, Rank};
    let by_tag = |dims: &[usize], tag| MemoryDesc::new(dims, F32, tag).unwrap_err();
    let by_strides =
        |dims: &[usize], strides: &[usize]| MemoryDesc::strided(dims, I8, strides).unwrap_err();
    let (huge, large) = (usize::MAX, 1 << 59);
    assert!(matches!(by_tag(&[1; 13], FormatTag::ANY), Rank { .. }));
    assert!(matches!(by_tag(&[2, 2], FormatTag::ABC), Invalid { .. }));
    assert!(matches!(by_tag(&[huge, 0], FormatTag::AB), Overflow { .. }));
    assert!(matches!(by_tag(&[large, 1, 1], FormatTag::NCW16C), Overflow { .. }));
    assert!(matches!(by_strides(&[2, 2], &[1]), Invalid { .. }));
    assert!(matches!(by_strides(&[2, 3], &[2, 1]), Overlap { .. }));
    assert!(matches!(by_strides(&[2, 2], &[1, 1]), Overlap { .. }));
    assert!(matches!(by_strides(&[2], &[huge]), Overflow { .. }));
    assert!(matches!(by_strides(&[large, large], &[0, 0]), Overflow { .. }));
    assert!(matches!(MemoryDesc::new(&[1], Bool, FormatTag::A), Err(DataType { .. })));
}

#[test]
fn a_size_that_only_onednn_finds_too_large_is_an_overflow_too() {
    let outcome = MemoryDesc::new(&[1 << 30, 1 << 10, 2], F32, FormatTag::NCW8C);
    let [_, minor, _] = onednn_sys::Build::loaded().version();
    match outcome {
        // oneDNN 3.11 does not find it too large.
        Ok(desc) if minor < 13 => assert_eq!(desc.size(), 4 << 41),
        _ => assert!(matches!(outcome, Err(Error::Overflow { .. })), "{outcome:?}"),
    }
}

#[test]
fn operations_are_keys_that_tell_floats_apart_by_their_bits() {
    let x = row_major(&[4]);
    let operations = [0.0, -0.0, f32::NAN, f32::NAN].map(|value| {
        let sum = Attributes::default().post_op(PostOp::sum(value));
        [
            Operation::eltwise_forward(Eltwise::Relu { slope: value }, &x, &x),
            Operation::sum(&[row_major(&[4])], &[value], &x),
            Operation::reorder(&x, &x).attributes(sum),
        ]
    });
    assert_eq!(HashSet::<_>::from_iter(operations.as_flattened()).len(), 9);
}

#[test]
fn a_buffer_must_fit_its_descriptor() {
    let desc = strided(&[2, 3], &[10, 1]);
    assert_eq!(Memory::borrowed(&[0.0_f32; 20], &desc).unwrap().as_slice(), Ok(&[0.0_f32; 13][..]));
    let short = Memory::borrowed(&[0.0_f32; 12], &desc);
    assert!(matches!(short, Err(Error::ShortBuffer { needed: 13, found: 12, .. })));
    let mistyped = Memory::borrowed(&[0_i32; 13], &desc);
    assert!(matches!(mistyped, Err(Error::DataType { .. })));
    let open = Memory::zeros(&tagged(&[2], "any"));
    assert!(matches!(open, Err(Error::Invalid { .. })));
}

#[test]
fn a_buffer_is_refused_exactly_when_its_padding_is_dirty() {
    for desc in [
        tagged(&[2, 11, 2], "aBc8b"),
        tagged(&[3, 5, 2], "ABc8a8b"),
        tagged(&[17, 19, 1], "ABc8b16a2b"),
    ] {
        let (elements, len) = (offsets(&desc), desc.size() / 4);
        for dirty in 0..len {
            let mut data = vec![0.0_f32; len];
            data[dirty] = -0.0;
            let accepted = Memory::borrowed_mut(&mut data, &desc).is_ok();
            assert_eq!(accepted, elements.contains(&dirty), "{dirty} of {desc:?}");
        }
    }
}

#[test]
fn only_writable_memory_without_padding_lends_a_mutable_slice() {
    let mut whole_blocks = Memory::zeros(&tagged(&[8, 1], "Ab8a")).unwrap();
    assert_eq!(whole_blocks.as_mut_slice::<f32>().unwrap(), [0.0; 8]);
    assert!(whole_blocks.as_mut_slice::<i32>().is_err());

    let mut padded = Memory::zeros(&tagged(&[7, 1], "Ab8a")).unwrap();
    assert!(padded.as_mut_slice::<f32>().is_err());
    let mut shared = Memory::borrowed(&[0.0_f32], &row_major(&[1])).unwrap();
    assert!(shared.as_mut_slice::<f32>().is_err());
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    let outcome = Memory::zeros(&row_major(&[1 << 59]));
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })));
}
