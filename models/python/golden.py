"""Saves PyTorch's results for the tests: golden.py tiny|real FOLDER."""

import random
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import decoders
import huggingface_hub
import networks
import pipelines
import tokenizers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_image
from torch import Tensor

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
POOLED_FILES = [*TOKENIZER_FILES, "modules.json", pipelines.POOLING, pipelines.ENCODER]
# For each folder, its model and the files that it has beside the config and the weights.
REAL_MODELS = {
    "resnet": (networks.RESNET, [pipelines.PROCESSOR]),
    "minilm": (networks.MINILM, [*POOLED_FILES, pipelines.MODEL]),
    "minilm-l12": (
        "sentence-transformers/all-MiniLM-L12-v2",
        [*POOLED_FILES, pipelines.MODEL, "special_tokens_map.json"],
    ),
    "e5": ("intfloat/e5-small-v2", POOLED_FILES),
    "bert": ("google-bert/bert-base-uncased", TOKENIZER_FILES),
    "llama": (
        networks.SMOLLM2,
        [*TOKENIZER_FILES, decoders.GENERATION, "special_tokens_map.json"],
    ),
}
TINY_WORDS = "[PAD] [UNK] [CLS] [SEP] a the cat dog ##s sat on mat and cafe . ,"


def save(path: Path, tensors: dict[str, Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(
        {name: it.detach().float().contiguous() for name, it in tensors.items()}, path
    )


def randomise(model: Any) -> dict[str, Tensor]:
    """Every tensor is random, since a scale of 1 or a bias of 0 would hide a mistake."""
    tensors = {
        name: it for name, it in model.state_dict().items() if it.is_floating_point()
    }
    for name, tensor in tensors.items():
        if tensor.dim() == 1 and name.endswith(("weight", "var")):
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(
                0, 0.2 if tensor.dim() == 1 else 1.3 / tensor[0].numel() ** 0.5
            )
    return tensors


def save_seeded(model: Any, folder: Path) -> None:
    save(folder / "model.safetensors", randomise(model))
    model.config.save_pretrained(folder)


def make_tiny(folder: Path) -> None:
    labels = {index: f"class {index}" for index in range(7)}
    config = transformers.ResNetConfig(
        embedding_size=6, hidden_sizes=[12, 20], depths=[2, 2], id2label=labels
    )
    save_seeded(transformers.ResNetForImageClassification(config), folder / "resnet")
    vocabulary = {word: index for index, word in enumerate(TINY_WORDS.split())}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=12,
        intermediate_size=20,
        num_attention_heads=3,
        num_hidden_layers=2,
        max_position_embeddings=24,
    )
    save_seeded(
        transformers.BertModel(config, add_pooling_layer=False), folder / "minilm"
    )
    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)
    # The real file has both too, and they must be turned off.
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(folder / "minilm" / "tokenizer.json"))
    pipelines.change(folder / "minilm", pipelines.TINY_BERT)
    pipelines.change(folder / "resnet", pipelines.TINY_RESNET)


def make_tiny_decoders(folder: Path) -> None:
    tied, sharded = folder / "llama", folder / "llama-sharded"
    model = decoders.tiny(
        tied,
        decoders.byte_tokenizer(),
        tie_word_embeddings=True,
        num_key_value_heads=2,
        head_dim=6,
    )
    randomise(model)
    model.save_pretrained(tied)
    model = decoders.tiny(sharded, decoders.word_tokenizer(), eos_token_id=[2, 3])
    randomise(model)
    model.bfloat16().save_pretrained(sharded, max_shard_size=6000)
    # Older files leave these two to their defaults.
    unset = {"head_dim": None, "num_key_value_heads": None}
    pipelines.change(sharded, {decoders.CONFIG: unset})


def copy_real(folder: Path) -> None:
    for model, (name, files) in REAL_MODELS.items():
        for file in ["config.json", "model.safetensors", *files]:
            path = folder / model / file
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(huggingface_hub.hf_hub_download(name, file), path)


def classify(folder: Path, is_real: bool) -> None:
    resnet = transformers.ResNetForImageClassification.from_pretrained(folder)
    images = torch.randn(2, 3, 19, 23)
    if is_real:
        wide, tall = load_sample_image("china.jpg"), load_sample_image("flower.jpg")
        photos = [Image.fromarray(wide), Image.fromarray(tall[:, 150:451])]
        processor = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
        images = processor(photos, return_tensors="pt").pixel_values
    else:
        noise = random.Random(0).randbytes(23 * 38 * 3)
        photos = [Image.frombytes("RGB", size, noise) for size in [(38, 23), (19, 46)]]
    logits = resnet(images).logits
    save(folder / "expected.safetensors", {"images": images, "logits": logits})
    if is_real:
        (folder / "0.txt").write_text(resnet.config.id2label[logits[0].argmax().item()])
    names = [f"{index}.png" for index in range(len(photos))]
    for name, photo in zip(names, photos, strict=True):
        photo.save(folder / name)
    variants = pipelines.RESNET_CHANGES[: 2 if is_real else None]
    pipelines.save_cases(folder, pipelines.labels, names, variants)


def embed(folder: Path, is_real: bool) -> None:
    sentences = pipelines.SENTENCES + (pipelines.LONG_SENTENCES if is_real else [])
    variants = [] if is_real else pipelines.BERT_CHANGES
    for model in ["minilm", "minilm-l12", "e5", "bert"] if is_real else ["minilm"]:
        pipelines.save_cases(folder / model, pipelines.vectors, sentences, variants)


def generate(folder: Path, is_real: bool) -> None:
    prompts = decoders.REAL_PROMPTS if is_real else decoders.TINY_PROMPTS
    texts = partial(decoders.texts, count=64 if is_real else 24)
    words = random.Random(0).choices(" ".join(prompts).split(), k=1200)
    for model in sorted(folder.glob("llama*")):
        save(model / "expected.safetensors", decoders.logits(model, " ".join(words)))
        has_variants = not is_real and model.name == "llama"
        variants = decoders.TINY_CHANGES if has_variants else []
        pipelines.save_cases(model, texts, prompts, variants)


def pixels_off_the_kinks(network: torch.nn.Module) -> Tensor:
    """Near 0, rounding decides whether a relu passes its gradient, in PyTorch as here."""
    margins: list[float] = []
    norms = [it for it in network.modules() if isinstance(it, torch.nn.BatchNorm2d)]
    hooks = [
        norm.register_forward_hook(
            lambda _, __, y: margins.append(y.abs().min().item())
        )
        for norm in norms
    ]
    while min(margins, default=0) < 1e-5:
        margins.clear()
        network(pixels := torch.randn(4, 1, 28, 28))
    for norm, hook in zip(norms, hooks, strict=True):
        norm.reset_running_stats()
        hook.remove()
    return pixels


def learn(folder: Path, width: int) -> None:
    network, labels = networks.inception(width), torch.tensor([3, 0, 9, 3])
    for parameter in network.parameters():
        parameter.add_(
            torch.randn_like(parameter), alpha=0.2 if parameter.dim() == 1 else 0
        )
    pixels = pixels_off_the_kinks(network)
    with torch.enable_grad():
        loss = torch.nn.functional.cross_entropy(network(pixels), labels)
        gradients = torch.autograd.grad(loss, list(network.parameters()))
    tensors = {
        "width": torch.tensor(width),
        "pixels": pixels,
        "labels": labels,
        "loss": loss,
    }
    tensors["predictions"] = network.eval()(pixels).log_softmax(1)
    for index, (value, gradient) in enumerate(
        zip(network.parameters(), gradients, strict=True)
    ):
        tensors |= {f"value.{index}": value, f"gradient.{index}": gradient}
    save(folder / "expected.safetensors", tensors)


def main() -> None:
    is_real, folder = {"tiny": False, "real": True}[sys.argv[1]], Path(sys.argv[2])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    (copy_real if is_real else make_tiny)(folder)
    classify(folder / "resnet", is_real)
    learn(folder / "inception", 16 if is_real else 2)
    embed(folder, is_real)
    if not is_real:
        make_tiny_decoders(folder)
    generate(folder, is_real)


if __name__ == "__main__":
    main()
