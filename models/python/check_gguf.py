"""Checks that llama.cpp, as `bench` runs it, gives transformers' logits.

check_gguf.py EXPECTED takes the `expected.safetensors` of the real SmolLM2.
"""

import os
import sys
from itertools import pairwise

import numpy as np
import peer
from safetensors.numpy import load_file

# As parts of the largest logit. llama.cpp keeps keys and values in f16 at any precision.
TOLERANCES = {"f32": 2e-3, "bf16": 2e-2}


def main() -> None:
    expected = load_file(sys.argv[1])
    tokens = expected["tokens"].astype(int).tolist()
    lengths = expected["lengths"].astype(int).tolist()
    for kind, tolerance in TOLERANCES.items():
        for is_flash in [False, True]:
            decoder = peer.LlamaCpp(kind, len(tokens), os.cpu_count() or 1, is_flash)
            # The last token of each length runs alone, so decoding is checked too.
            found = []
            for start, end in pairwise([0, *lengths]):
                decoder.logits(tokens[start : end - 1], start)
                found.append(decoder.logits(tokens[end - 1 : end], end - 1).copy())
            largest = np.abs(expected["logits"]).max()
            error = np.abs(found - expected["logits"]).max() / largest
            print(
                f"llama.cpp in {kind}, flash attention {is_flash}: off by {error:.1e}"
            )
            if not error <= tolerance:
                sys.exit(f"that is more than {tolerance}")


if __name__ == "__main__":
    main()
