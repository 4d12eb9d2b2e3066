//! What `Primitive::execute` checks, and what it costs.

use onednn::DataType::I32;
use onednn::primitive::Role::{Dst, Src, Weights};
use onednn::primitive::{Argument, Binary, Memory, MemoryDesc, Operation, Primitive};
use onednn_test_support::allocations::allocations_on_this_thread;
use onednn_test_support::primitive::{primitive, row_major, stream, tagged, typed};

const DIMS: [usize; 2] = [2, 3];

fn ones(desc: &MemoryDesc) -> Memory<'static> {
    let mut memory = Memory::zeros(desc).unwrap();
    memory.as_mut_slice().unwrap().fill(1.0_f32);
    memory
}

#[track_caller]
fn assert_refused<const N: usize>(primitive: &Primitive, arguments: [Argument; N], message: &str) {
    let error = primitive.execute(&mut stream(), arguments).unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
}

#[test]
fn wrong_arguments_are_named_and_leave_the_output_untouched() {
    let desc = row_major(&DIMS);
    let add = &primitive(&Operation::binary(Binary::Add, &desc, &desc, &desc));
    let (x, y, z) = (&ones(&desc), &mut ones(&desc), &mut ones(&desc));
    let (input, output) = (Argument::input, Argument::output);
    let first = || Argument::input(Src(0), x);

    assert_refused(add, [first(), input(Src(1), x)], "Dst: expected an argument");
    assert_refused(add, [first(), input(Src(1), x), input(Dst, x)], "Dst: expected an output");
    assert_refused(add, [first(), input(Weights, x), output(Dst, y)], "got Weights");
    for (second, message) in [
        (first(), "Src(0): expected one argument"),
        (Argument::output(Src(1), z), "Src(1): expected an input"),
        (Argument::input(Src(1), &ones(&row_major(&[3, 2]))), "Src(1) has dims [3, 2]"),
        (Argument::input(Src(1), &ones(&tagged(&DIMS, "ba"))), "with strides [1, 2]"),
        (
            Argument::input(Src(1), &Memory::zeros(&typed(&DIMS, I32, "ab")).unwrap()),
            "Src(1) has element type i32",
        ),
    ] {
        assert_refused(add, [Argument::output(Dst, y), first(), second], message);
    }
    assert_eq!(y.as_slice::<f32>().unwrap(), [1.0; 6]);
}

#[test]
fn read_only_memory_is_never_written() {
    let (desc, data) = (row_major(&DIMS), [1.0_f32; 6]);
    let double = &primitive(&Operation::sum(&[row_major(&DIMS)], &[2.0], &desc));
    let (x, y) = (&ones(&desc), &mut Memory::borrowed(&data, &desc).unwrap());
    assert_refused(double, [Argument::input(Src(0), x), Argument::output(Dst, y)], "read-only");
    assert_refused(double, [Argument::in_place(Src(0), y)], "read-only");
    assert_eq!(data, [1.0; 6]);
}

#[test]
fn in_place_is_refused_where_onednn_does_not_allow_it() {
    let (desc, transposed) = (&row_major(&DIMS), &tagged(&DIMS, "ba"));
    let (x, y) = (&mut ones(desc), &mut ones(desc));
    let add = Operation::binary(Binary::Add, desc, desc, desc);
    for (operation, role, message) in [
        (Operation::reorder(desc, desc), Src(0), "reorder in place"),
        (Operation::concat(&[row_major(&DIMS)], desc, 0), Src(0), "concat in place"),
        (Operation::prelu_forward(desc, desc, desc), Src(0), "prelu in place"),
        (add.clone(), Src(1), "binary in place on Src(1)"),
        (add.clone(), Dst, "binary in place on Dst"),
        (Operation::binary(Binary::Add, desc, desc, transposed), Src(0), "invalid Dst"),
    ] {
        assert_refused(&primitive(&operation), [Argument::in_place(role, x)], message);
    }
    let twice = [Argument::in_place(Src(0), x), Argument::output(Dst, y)];
    assert_refused(&primitive(&add), twice, "Dst: expected one argument");
    assert_eq!(x.as_slice::<f32>().unwrap(), [1.0; 6]);
}

#[test]
fn a_warm_execution_allocates_nothing() {
    let (part, whole) = (tagged(&DIMS, "Ab8a"), tagged(&[4, 3], "Ab8a"));
    let concat = primitive(&Operation::concat(&[part.clone(), part.clone()], &whole, 0));
    let (data, mut joined, mut stream) = ([0.0_f32; 24], [0.0_f32; 32], stream());
    let mut execute = || {
        let x = Memory::borrowed(&data, &part).unwrap();
        let mut y = Memory::borrowed_mut(&mut joined, &whole).unwrap();
        let sources = [Src(0), Src(1)].map(|role| Argument::input(role, &x));
        let arguments = sources.into_iter().chain([Argument::output(Dst, &mut y)]);
        concat.execute(&mut stream, arguments).unwrap();
    };
    let counts = [(); 3].map(|()| allocations_on_this_thread(&mut execute));
    assert!(matches!(counts, [first, 0, 0] if first > 0), "{counts:?}");
}
