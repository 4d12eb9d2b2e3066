//! What `--help` says after the flags.

use crate::suite::{self, BUILT_IN};

const WIDTH: usize = 100;

const TABLE: &str = "\
Columns of the results:
  µs, spread      our median time for a call, and half the distance between its quartiles
  calls, total ms how often a log has the call, and our time for all of them
  GB/s            the bytes that a call must read and write, over its time
  ÷ copy, ÷ first our time over that of a copy, and for an element over the group's first case
  a peer's name   its median time in µs; speed-up is the fastest peer's time over ours
  implementation  the code that ran
  group, note     the suite's own, and after ≈ how a case differs from oneDNN's call
  median µs, 99th µs, cores, calls/s, product µs, miss µs
                  calls that were timed one by one, after a pause or beside other work";

const EXAMPLES: &str = "\
Examples:
  onednn-bench softmax 128x1000 --axis -1 --backward
  onednn-bench convolution mb2_ic3oc64_ih224kh7sh2ph3 --weights plain,packed
  ONEDNN_VERBOSE=1 python model.py > model.log; onednn-bench --suite model.log --time 0.2
  onednn-bench --suite shapes_resnet_50 --driver conv --peers=raw
  onednn-bench --peers --json results.json --chart results.svg

Exit status: 0 if all is well, 1 for a failed case or a slowdown, 2 for bad input.";

pub fn after_flags() -> String {
    let suites = BUILT_IN.iter().map(|suite| format!("  {:15} {}\n", suite.name, suite.contents));
    let mut lines = vec![String::from(" ")];
    for word in suite::columns().join(", ").split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("  {word}")),
        }
    }
    format!(
        "Built-in suites:\n{}\nColumns of a suite file (it needs op and shape; most are flags too):\n{}\n\n{TABLE}\n\n{EXAMPLES}",
        String::from_iter(suites),
        lines.join("\n")
    )
}
