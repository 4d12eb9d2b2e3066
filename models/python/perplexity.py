"""Saves a text's tokens, and its perplexity by transformers and by llama.cpp.

perplexity.py FOLDER takes the folder of the real SmolLM2, and writes `perplexity.json` there.
"""

import json
import os
import sys
from pathlib import Path

import decoders
import numpy as np
import peer
import torch
import transformers

TEXT = Path("/usr/share/common-licenses/GPL-3")
WINDOWS, WINDOW = 8, 512
# A window's first tokens are only a prompt. The others are predicted.
PROMPT = 128


def loss(logits: torch.Tensor, window: list[int]) -> float:
    targets = torch.tensor(window[PROMPT:])
    return float(torch.nn.functional.cross_entropy(logits, targets))


def by_transformers(folder: Path, windows: list[list[int]]) -> list[float]:
    model = decoders.load(folder)
    return [
        loss(model(torch.tensor([window])).logits[0, PROMPT - 1 : -1], window)
        for window in windows
    ]


def by_llama_cpp(kind: str, windows: list[list[int]]) -> list[float]:
    decoder = peer.LlamaCpp(kind, WINDOW, os.cpu_count() or 1, is_flash=False)
    losses = []
    for window in windows:
        rows = [decoder.logits(window[:PROMPT], 0).copy()]
        for at in range(PROMPT, WINDOW - 1):
            rows.append(decoder.logits([window[at]], at).copy())
        losses.append(loss(torch.from_numpy(np.stack(rows)), window))
    return losses


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # The file's line breaks and indents would be a large part of the tokens.
    tokens = tokenizer(" ".join(TEXT.read_text().split())).input_ids
    windows = np.reshape(tokens[: WINDOWS * WINDOW], (WINDOWS, WINDOW)).tolist()
    losses = {
        "f32": by_transformers(folder, windows),
        "q8_0": by_llama_cpp("q8_0", windows),
        "q4_0": by_llama_cpp("q4_0", windows),
    }
    perplexities = {kind: float(np.exp(np.mean(it))) for kind, it in losses.items()}
    print(f"perplexities: {perplexities}")
    saved = {"windows": windows, "prompt_len": PROMPT, **perplexities}
    (folder / "perplexity.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    main()
