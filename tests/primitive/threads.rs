//! Sharing between threads.

use std::sync::Barrier;
use std::thread;

use onednn::primitive::{
    Argument, Attributes, Engine, Memory, MemoryDesc, Operation, Primitive, PrimitiveDesc, Role,
    Stream,
};
use onednn_test_support::primitive::{primitive, row_major, stream};

const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Engine, Stream, MemoryDesc, Memory)>();
    is_shareable::<(Attributes, Operation, PrimitiveDesc, Primitive)>();
};

/// Concat keeps its pointers in the scratchpad, so any shared state would mix up the threads' data.
#[test]
fn many_threads_share_a_primitive_that_outlives_its_maker() {
    const THREADS: usize = 20;
    let (part, whole) = (&row_major(&[4, 64]), &row_major(&[4, 128]));
    let operation = Operation::concat(&[part.clone(), part.clone()], whole, 1);
    let concat = &thread::spawn(move || primitive(&operation)).join().unwrap();
    let start = &Barrier::new(THREADS);

    let work = move |id: usize| {
        let mut stream = stream();
        start.wait();
        for round in 0..20 {
            let data = [(100 * id + round) as f32; 256];
            let x = Memory::borrowed(&data, part).unwrap();
            let mut y = Memory::zeros(whole).unwrap();
            let arguments = [
                Argument::input(Role::Src(0), &x),
                Argument::input(Role::Src(1), &x),
                Argument::output(Role::Dst, &mut y),
            ];
            concat.execute(&mut stream, arguments).unwrap();
            assert_eq!(y.as_slice::<f32>().unwrap(), [data[0]; 512]);
        }
    };
    thread::scope(|scope| {
        for id in 0..THREADS {
            scope.spawn(move || work(id));
        }
    });
}
