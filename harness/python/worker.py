"""Runs one Python peer for the harness: a line of JSON in, a line of JSON out."""

import gc
import importlib
import itertools
import json
import math
import os
import sys
import time
from typing import Any

from job import Call, Job, Skip, Variants

TRIAL_ROUNDS = 5
TRIAL_NANOSECONDS = 1_000_000


def time_calls(call: Call, count: int) -> int:
    start = time.perf_counter_ns()
    for _ in itertools.repeat(None, count):
        call()
    return time.perf_counter_ns() - start


def fastest(variants: Variants) -> str:
    """Tries the variants in turns, and names the one with the best time."""
    if len(variants) == 1:
        return next(iter(variants))
    best = {name: float(time_calls(call, 1)) for name, call in variants.items()}
    for _, (name, call) in itertools.product(range(TRIAL_ROUNDS), variants.items()):
        count = math.ceil(TRIAL_NANOSECONDS / best[name])
        best[name] = min(best[name], time_calls(call, count) / count)
    return min(best, key=best.__getitem__)


class Worker:
    def __init__(self) -> None:
        self.peer: Any = None
        self.calls: dict[int, Call] = {}
        self.ids = itertools.count()

    def answer(self, request: dict[str, Any]) -> object:
        if "load" in request:
            self.peer = importlib.import_module(f"peer_{request['load']}")
            # No collection may fall into a timed loop, or walk the library's objects.
            gc.disable()
            gc.freeze()
            return self.peer.VERSION
        if "prepare" in request:
            variants = self.peer.prepare(Job(request["prepare"]))
            name, call_id = fastest(variants), next(self.ids)
            self.calls[call_id] = variants[name]
            return {"id": call_id, "implementation": name}
        if "run" in request:
            call, turn = self.calls[request["run"]], request["turn"]
            time_calls(call, turn["warm_up"])
            return time_calls(call, turn["calls"])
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
