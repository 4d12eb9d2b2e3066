"""Saves what sentence-transformers and transformers make of whole model folders.

A case is a folder, the settings that it changes there, and the pipeline's results.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

# For each file: settings to merge into it, a list to replace it, or None to delete it.
Changes = dict[str, Any]

POOLING = "1_Pooling/config.json"
ENCODER = "sentence_bert_config.json"
MODEL = "config_sentence_transformers.json"
TOKENIZER = "tokenizer_config.json"
PROCESSOR = "preprocessor_config.json"

SENTENCES = [
    "A cat sat.",
    "",
    "The café's dogs sat on a mat, and the cat sat on the dogs 猫猫",
    "the dog [SEP] sat on a mat and " * 4,
]
LONG_SENTENCES = [
    " ".join(f"On day {day} the ferry left Zürich late." for day in range(days))
    for days in [16, 40, 90]
]


def modules(*names: str) -> list[dict[str, Any]]:
    return [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{name}" if index else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for index, name in enumerate(names)
    ]


TINY_BERT: Changes = {
    "modules.json": modules("Transformer", "Pooling", "Normalize"),
    POOLING: {"word_embedding_dimension": 12, "pooling_mode_mean_tokens": True},
    ENCODER: {"max_seq_length": 22, "do_lower_case": False},
    MODEL: {"prompts": {"query": "the dog "}, "default_prompt_name": None},
    TOKENIZER: {"do_lower_case": True, "model_max_length": 23},
}
TINY_RESNET: Changes = {
    PROCESSOR: {
        "image_processor_type": "ConvNextImageProcessor",
        "size": 14,
        "image_mean": [0.2, 0.5, 0.7],
        "image_std": [0.3, 0.1, 0.2],
    }
}

MODES = ["lasttoken", "weightedmean", "mean_sqrt_len_tokens", "mean", "max", "cls"]
FLAGS = ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens"]
UNNORMALISED: Changes = {"modules.json": modules("Transformer", "Pooling")}
PROMPTED: Changes = {MODEL: {"default_prompt_name": "query"}}
CASED: Changes = {TOKENIZER: {"do_lower_case": False}}
BERT_CHANGES: list[Changes] = [
    {"modules.json": None},
    {"modules.json": None, TOKENIZER: None},
    {POOLING: {"pooling_mode": "cls"}},
    {POOLING: {"pooling_mode": MODES}} | UNNORMALISED,
    {POOLING: {f"pooling_mode_{flag}": True for flag in [*FLAGS, "lasttoken"]}},
    {POOLING: {"pooling_mode_mean_tokens": False}},
    PROMPTED,
    PROMPTED | {POOLING: {"pooling_mode": MODES, "include_prompt": False}},
    {MODEL: {"truncate_dim": 5}},
    {ENCODER: {"max_seq_length": 7}},
    {ENCODER: {"max_seq_length": None}},
    {ENCODER: None, TOKENIZER: {"model_max_length": 1e30}},
    {ENCODER: None, "sentence_xlnet_config.json": {"max_seq_length": 9}},
    CASED,
    CASED | {ENCODER: {"do_lower_case": True}},
    {TOKENIZER: {"strip_accents": False, "tokenize_chinese_chars": False}},
    {TOKENIZER: {"truncation_side": "left"}},
    {
        TOKENIZER: {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "do_lower_case": False,
        }
    },
]
RESNET_CHANGES: list[Changes] = [
    {PROCESSOR: {"size": {"shortest_edge": 31}, "crop_pct": 0.6}},
    {PROCESSOR: {"size": 384}},
    {PROCESSOR: {"resample": 1}},
    {PROCESSOR: {"resample": 2, "crop_pct": 1.0}},
    {PROCESSOR: {"do_normalize": False, "rescale_factor": 0.01}},
    {PROCESSOR: {"do_rescale": False, "image_mean": 120, "image_std": 60}},
    {"config.json": {"problem_type": "multi_label_classification"}},
]


def change(folder: Path, changes: Changes) -> None:
    for file, new in changes.items():
        path = folder / file
        if new is None:
            path.unlink()
            continue
        if isinstance(new, dict) and path.exists():
            new = json.loads(path.read_text()) | new
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(new) + "\n")


def rounded(values: Any) -> list[float]:
    return [float(f"{value:.7g}") for value in values]


def vectors(folder: Path, sentences: list[str]) -> Any:
    model = SentenceTransformer(str(folder), device="cpu")
    return [rounded(vector) for vector in model.encode(sentences)]


def labels(folder: Path, photos: list[str]) -> Any:
    """Gives each photo's five labels, and a sample of its pixels with the channels last."""
    pipeline = transformers.pipeline("image-classification", str(folder), device="cpu")
    results = []
    for path in [folder / photo for photo in photos]:
        pixels = pipeline.preprocess(Image.open(path))["pixel_values"]
        pixels = pixels[0].permute(1, 2, 0).flatten()
        # The step is no multiple of 3, so that the sample has every channel.
        step = min(len(pixels) // 120, 3000) * 3 + 1
        top = [(it["label"], round(it["score"], 6)) for it in pipeline(str(path))]
        results.append({"labels": top, "step": step, "pixels": rounded(pixels[::step])})
    return results


def save_cases(
    folder: Path,
    run: Callable[[Path, list[str]], Any],
    inputs: list[str],
    variants: list[Changes],
) -> None:
    """Writes a line for the folder as it is, and one for each variant."""
    lines = []
    for changes in [{}, *variants]:
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            change(Path(copy), changes)
            results = run(Path(copy), inputs)
        case = {"changes": changes, "inputs": inputs, "results": results}
        lines.append(json.dumps(case, separators=(",", ":")) + "\n")
    (folder / "cases.jsonl").write_text("".join(lines))
