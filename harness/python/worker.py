"""Runs one Python peer for the harness: a line of JSON in, a line of JSON out."""

import gc
import importlib
import itertools
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).with_name("catalog")))

from support.job import Allocating, Call, Job, Skip, Variants

TRIAL_ROUNDS = 5
TRIAL_NANOSECONDS = 1_000_000


def time_calls(job: Job, variant: Call | Allocating, count: int) -> int:
    call = variant.call if isinstance(variant, Allocating) else variant
    if not job.is_in_place:
        return time_in_a_row(call, count)
    elapsed = 0
    for _ in range(count):
        job.refill()
        elapsed += time_in_a_row(call, 1)
    return elapsed


def time_in_a_row(call: Call, count: int) -> int:
    repeats = itertools.repeat(None, count)
    start = time.perf_counter_ns()
    for _ in repeats:
        call()
    return time.perf_counter_ns() - start


def fastest(job: Job, variants: Variants) -> str:
    """Tries the variants in turns, and names the one with the best time."""
    if len(variants) == 1:
        return next(iter(variants))
    best = {name: float(time_calls(job, call, 1)) for name, call in variants.items()}
    for _, (name, call) in itertools.product(range(TRIAL_ROUNDS), variants.items()):
        count = math.ceil(TRIAL_NANOSECONDS / best[name])
        best[name] = min(best[name], time_calls(job, call, count) / count)
    return min(best, key=best.__getitem__)


class Worker:
    def __init__(self) -> None:
        self.peer: Any = None
        self.calls: dict[int, tuple[Job, Call | Allocating]] = {}
        self.ids = itertools.count()

    def answer(self, request: dict[str, Any]) -> object:
        if "load" in request:
            self.peer = importlib.import_module(f"peer_{request['load']}")
            # No collection may fall into a timed loop, or walk the library's objects.
            gc.disable()
            gc.freeze()
            return self.peer.VERSION
        if "prepare" in request:
            job = Job(request["prepare"])
            if any(name.startswith("blocked") for name in job.formats):
                raise Skip("no blocked formats")
            variants = self.peer.prepare(job)
            name, call_id = fastest(job, variants), next(self.ids)
            self.calls[call_id] = job, variants[name]
            return {"id": call_id, "implementation": name}
        if "run" in request:
            (job, call), turn = self.calls[request["run"]], request["turn"]
            time_calls(job, call, turn["warm_up"])
            return time_calls(job, call, turn["calls"])
        if "deliver" in request:
            _, call = self.calls[request["deliver"]]
            if isinstance(call, Allocating):
                call.deliver()
            return None
        del self.calls[request["release"]]
        gc.collect()
        return None


def main() -> None:
    # Whatever a library prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker()
    for line in sys.stdin:
        try:
            reply = {"done": worker.answer(json.loads(line))}
        except Skip as skip:
            reply = {"skipped": str(skip)}
        except Exception as error:  # noqa: BLE001 - the harness reports it
            # MXNet's messages start with a traceback.
            last_line = str(error).strip().rpartition("\n")[2]
            reply = {"failed": f"{type(error).__name__}: {last_line}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
