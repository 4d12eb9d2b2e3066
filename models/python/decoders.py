"""The decoders of the golden files, and what transformers generates with them."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from pipelines import Changes
from torch import Tensor

CONFIG, GENERATION = "config.json", "generation_config.json"
TOKENIZER, TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
MARKS = ["<unk>", "<s>", "</s>", "<end>"]
WORDS = "a the cat dog sat on mat and user bot café 猫"
TINY_PROMPTS = ["the cat sat on a mat", "café 猫 and dogs"]
REAL_PROMPTS = [
    "Explain in detail why the sky is blue.",
    "Once upon a time, there was a",
    "Write 'Grüße, 世界 🙂' five times, and then list the years 1990 to 1999.",
]
# The second and third lie on both sides of the end of a chunk.
PROMPT_LENGTHS = [7, 512, 513, 1100]

# This template needs the whitespace rules, functions and methods that transformers has.
TINY_TEMPLATE = """{{ bos_token }}
{%- if tools is not none or strftime_now('%Y') | int < 2000 %}
    {{ raise_exception('no') }}
{% endif %}
{% for message in messages %}
    {% if message.role.startswith('us') %}
user {{ message['content'].strip() + eos_token }}
    {% endif %}
    {% break %}
{% endfor %}
{% if add_generation_prompt %}bot{% endif %}
"""
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
NAMED_TEMPLATES = [
    {"name": "tool_use", "template": "dog"},
    {"name": "default", "template": "{{ messages[0].content + unk_token }}"},
]
TINY_CHANGES: list[Changes] = [
    {CONFIG: {"rope_parameters": None, "rope_theta": 20, "rope_scaling": None}},
    {CONFIG: {"rope_parameters": LLAMA3 | {"rope_theta": 90.0}}},
    {CONFIG: {"rope_parameters": None, "rope_theta": 50.0, "rope_scaling": LLAMA3}},
    {CONFIG: {"rms_norm_eps": 0.1}},
    {CONFIG: {"model_type": "mistral", "sliding_window": None}},
    {GENERATION: {"eos_token_id": list(range(2, 260, 13))}},
    {GENERATION: None, CONFIG: {"eos_token_id": list(range(3, 260, 13))}},
    {GENERATION: {"do_sample": True, "temperature": 0.6, "top_p": 0.9}},
    {TEMPLATE: None, TOKENIZER: {"chat_template": TINY_TEMPLATE, "bos_token": "<end>"}},
    {TEMPLATE: None, TOKENIZER: {"chat_template": NAMED_TEMPLATES}},
]


def byte_tokenizer() -> Any:
    """A token for each byte, so that random text has characters that span tokens."""
    tokens = MARKS + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def word_tokenizer() -> Any:
    """As with SentencePiece, a word has its space, which the start of a text loses."""
    tokens = MARKS + [f"▁{word}" for word in WORDS.split()] + list("▁s.,\n")
    pieces = [(token, -1.0) for token in tokens]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, unk_id=0))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return tokenizer


def tiny(folder: Path, tokenizer: Any, **settings: Any) -> Any:
    """Saves the tokenizer, and returns a model for it."""
    tokenizer.add_special_tokens(MARKS)
    transformers.TokenizersBackend(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TINY_TEMPLATE,
    ).save_pretrained(folder)
    # A prompt must not be cut to a length that is left in the file.
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=16,
        intermediate_size=20,
        num_attention_heads=4,
        num_hidden_layers=2,
        max_position_embeddings=1200,
        rope_theta=500.0,
        **settings,
    )
    return transformers.LlamaForCausalLM(config)


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    )


def logits(folder: Path, text: str) -> dict[str, Tensor]:
    """Gives the logits that follow the first tokens of a text, for some numbers of them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, : max(PROMPT_LENGTHS)]
    lengths = torch.tensor(PROMPT_LENGTHS)
    found = load(folder)(tokens, logits_to_keep=lengths - 1).logits
    return {"tokens": tokens[0], "lengths": lengths, "logits": found[0]}


def texts(folder: Path, prompts: list[str], count: int) -> Any:
    """Gives the greedy answer to each prompt, and its greedy continuation."""
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    ends = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()

    def decode(tokens: list[int]) -> str:
        return str(tokenizer.decode(tokens, skip_special_tokens=True))

    def generate(prompt: list[int], before: list[int]) -> dict[str, Any]:
        output = model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),
            max_new_tokens=count,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
        )
        best, second = torch.cat(output.logits).topk(2).values.T
        assert (best - second).min() > 2e-4, "rounding could change this text"
        tokens = output.sequences[0, len(prompt) :].tolist()
        shown = [token for token in tokens if token not in ends]
        text = decode(before + shown).removeprefix(decode(before))
        return {"limit": count, "prompt": prompt, "tokens": tokens, "text": text}

    results = []
    for prompt in prompts:
        chat = [{"role": "user", "content": prompt}]
        asked = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        raw = tokenizer(prompt).input_ids
        results.append(
            {"chat": generate(asked["input_ids"], []), "raw": generate(raw, raw)}
        )
    return results
