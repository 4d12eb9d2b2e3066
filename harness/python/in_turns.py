"""Compares two builds of onednn-bench, which take turns on each case.

    in_turns.py FIRST SECOND [flags for both]

It prints the second's time over the first's: the median of the ratios of neighbouring turns.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 7
SECONDS_PER_TURN = 0.05


def run(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def seconds(program: str, flags: list[str], case: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        turn = ["--filter", case, "--time", str(SECONDS_PER_TURN)]
        run([program, *flags, *turn, "--json", str(results)])
        rows = json.loads(results.read_text())["rows"]
    row = next(row for row in rows if row["name"] == case)
    return float(row["ours"]["seconds"]["median"])


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    first, second, *flags = sys.argv[1:]
    print(f"{'first, µs':>10} {'ratio':>6}  case")
    for case in run([first, *flags, "--list"]).splitlines():
        pairs = [
            (seconds(first, flags, case), seconds(second, flags, case))
            for _ in range(ROUNDS)
        ]
        time = statistics.median(one for one, _ in pairs)
        ratio = statistics.median(other / one for one, other in pairs)
        print(f"{time * 1e6:10.1f} {ratio:6.2f}  {case}", flush=True)


if __name__ == "__main__":
    main()
