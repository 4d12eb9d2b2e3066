"""Saves SmolLM2 for llama.cpp: to_gguf.py f32|bf16|q8_0|q4_0 FILE.

The file has no tokenizer, so it takes the numbers of tokens.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import huggingface_hub
import llama_cpp
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Types
from numpy.typing import NDArray

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOATS = {"f32": Types.F32, "bf16": Types.BF16}
QUANTISED = {
    "q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def read(file: str) -> bytes:
    return Path(huggingface_hub.hf_hub_download(SMOLLM2, file)).read_bytes()


def interleaved(weights: NDArray[np.float32], head_width: int) -> NDArray[np.float32]:
    """Transformers turns the halves of a head against each other, and llama.cpp neighbours."""
    halves = weights.reshape(-1, 2, head_width // 2, weights.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def write(path: Path, matrix_type: Types) -> None:
    config = json.loads(read("config.json"))
    head_width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in sorted(safetensors.deserialize(read("model.safetensors"))):
        data = np.frombuffer(stored["data"], np.uint8)
        values = gguf.dequantize(data, Types[stored["dtype"]]).reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = interleaved(values, head_width)
        kind = matrix_type if values.ndim == 2 else Types.F32
        new_name = names.get_name(name, try_suffixes=[".weight"])
        assert new_name, f"llama.cpp has no name for {name}"
        writer.add_tensor(new_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, path: Path, file_type: int) -> None:
    """llama.cpp's own quantiser chooses each tensor's type, as in the files that people use."""
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = file_type
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options) != 0:
        sys.exit(f"llama.cpp cannot quantise {source}")


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in [*FLOATS, *QUANTISED]:
        sys.exit(__doc__)
    kind, path = sys.argv[1], Path(sys.argv[2])
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial, floats = Path(folder, "partial"), Path(folder, "floats")
        if kind in FLOATS:
            write(partial, FLOATS[kind])
        else:
            write(floats, Types.F32)
            quantise(floats, partial, QUANTISED[kind])
        partial.rename(path)


if __name__ == "__main__":
    main()
