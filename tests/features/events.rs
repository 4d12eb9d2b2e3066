use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Once;

use onednn::primitive::{FormatTag, MemoryDesc, Operation};
use onednn::{Context, DataType, Pass, Plan, Result, Softmax, TensorMut};

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    /// A context that the subscriber clears at each event.
    static TO_CLEAR: RefCell<Option<Rc<Context>>> = const { RefCell::new(None) };
}

struct Recorder;

impl io::Write for Recorder {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.push(String::from_utf8_lossy(line).into()));
        TO_CLEAR.with_borrow(|context| context.iter().for_each(|context| context.clear()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Every test plans on one of these: an event that races the subscriber's start may stay off for good.
pub fn context(capacity: usize) -> Context {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(|| Recorder)
            .init()
    });
    Context::builder().cache_capacity(capacity).build().unwrap()
}

fn plan(context: &Context, len: usize) -> Result<Plan> {
    let mut data = vec![0.0_f32; len];
    Softmax::new(0).context(context).plan(Pass::ForwardInPlace, &[], &[(&mut data).into()])
}

#[test]
fn builds_and_evictions_are_told_and_hits_are_not() -> Result<()> {
    let context = context(1);
    let (first, _hit, second) = (plan(&context, 3)?, plan(&context, 3)?, plan(&context, 5)?);
    let lines = LINES.take();
    assert_eq!(lines.len(), 3, "{lines:?}");
    let expected =
        [("built", "[3]", &first), ("built", "[5]", &second), ("evicted", "[3]", &first)];
    for (line, (verb, dims, plan)) in lines.iter().zip(expected) {
        let choice =
            format!("implementation={:?} reason={:?}", plan.implementation(), plan.reason());
        for part in [&format!("onednn::cache: plan {verb}"), "Softmax", dims, &choice] {
            assert!(line.contains(part), "{part} is not in {line}");
        }
    }
    assert!(lines[2].contains(r#"cause="capacity""#));
    Ok(())
}

#[test]
fn a_primitive_is_told_of_as_a_plan_is() -> Result<()> {
    let context = context(1);
    let desc = |tag| MemoryDesc::new(&[2, 3], DataType::F32, tag);
    let transpose = Operation::reorder(&desc(FormatTag::AB)?, &desc(FormatTag::BA)?);
    let (primitive, _hit) = (context.primitive(&transpose)?, context.primitive(&transpose)?);
    plan(&context, 3)?;
    let lines = LINES.take();
    assert_eq!(lines.len(), 3, "{lines:?}");
    let implementation = format!("implementation={:?}", primitive.desc().implementation());
    for (line, verb) in [(&lines[0], "plan built"), (&lines[2], "plan evicted")] {
        for part in [verb, "Reorder", "[2, 3]", &implementation, "`Context::primitive`"] {
            assert!(line.contains(part), "{part} is not in {line}");
        }
    }
    Ok(())
}

#[test]
fn entries_that_are_too_large_together_are_evicted_for_memory() -> Result<()> {
    let context = context(256);
    // Each counts as 2 MiB of the cache's 128, for its 512 sources; but being empty, it has no code.
    for len in 1..=80 {
        let empty = MemoryDesc::new(&[0, len], DataType::F32, FormatTag::AB)?;
        context.primitive(&Operation::sum(&vec![empty.clone(); 512], &[1.0; 512], &empty))?;
    }
    let told = LINES.take().iter().filter(|line| line.contains(r#"cause="memory""#)).count();
    assert_ne!(told, 0);
    assert_eq!(told as u64, context.stats().evictions);
    Ok(())
}

/// Two threads that build one key do the same, but a test cannot make them meet.
#[test]
fn a_key_with_the_hash_of_another_replaces_it() -> Result<()> {
    let context = context(64);
    // A layout's hash takes each dim XOR its stride, with the stride's halves swapped.
    for (dim, stride) in [(1, 1), (0, 1 + (1 << 32))] {
        let mut data = [0.0_f32];
        let mut x = TensorMut::strided(&mut data, &[dim], &[stride])?;
        Softmax::new(0).context(&context).forward_in_place(&mut x)?;
    }
    let lines = LINES.take();
    assert_eq!((lines.len(), context.stats().len), (3, 1), "{lines:?}");
    for part in ["plan evicted", "dims: [1]", r#"cause="replaced""#] {
        assert!(lines[2].contains(part), "{part} is not in {lines:?}");
    }
    Ok(())
}

#[test]
fn a_subscriber_may_use_the_cache_that_calls_it() -> Result<()> {
    let context = Rc::new(context(1));
    plan(&context, 3)?;
    TO_CLEAR.set(Some(context.clone()));
    plan(&context, 5)?;
    assert_eq!((LINES.take().len(), context.stats().len), (3, 0));
    Ok(())
}
