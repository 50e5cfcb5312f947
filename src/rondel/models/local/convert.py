"""Convert a SmolLM2 checkpoint (llama architecture, bfloat16 safetensors) to a Q8_0 GGUF file."""

import json
import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_ROWS_AT_ONCE = 256  # Quantizing makes several float32 copies, so a whole tensor would take gigabytes.


@dataclass(frozen=True)
class _Tensor:
    name: str  # As llama.cpp calls it.
    shape: tuple[int, ...]
    offset: int


def convert(
    sources: dict[str, Path], target: Path, template: str, progress: Callable[[int, int], None]
) -> None:
    """Write `target` from the checkpoint's files, given by name. Reports weights done and weights in all.

    A checkpoint that is damaged, or of another kind, raises `ValueError` or `KeyError`.
    """
    config = json.loads(sources["config.json"].read_bytes())
    weights = sources["model.safetensors"]
    tensors = _list_tensors(weights, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _describe_model(writer, config)
        _describe_tokenizer(writer, config, json.loads(sources["tokenizer.json"].read_bytes()))
        writer.add_chat_template(template)
        for tensor in tensors:
            _describe_tensor(writer, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(math.prod(tensor.shape) for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(_encode(weights, tensor, config))
            done += math.prod(tensor.shape)
            progress(done, total)
    finally:
        writer.close()


def _list_tensors(weights: Path, layers: int) -> list[_Tensor]:
    size = weights.stat().st_size
    with weights.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > size:
            raise ValueError(f"{weights.name} is not a safetensors file")
        entries = json.loads(file.read(start - 8))
    entries.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = []
    for source, entry in entries.items():
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None or entry["dtype"] != "BF16":
            raise ValueError(f"{source} is not a bfloat16 tensor of a llama model")
        begin, end = entry["data_offsets"]
        if start + end > size:
            raise ValueError(f"{weights.name} is cut short")
        tensors.append(_Tensor(name, tuple(entry["shape"]), start + begin))
    return tensors


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    tokens |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if number in special else gguf.TokenType.NORMAL for number in numbers]
    )
    # Newer tokenizer files hold a merge as a pair, older ones as one string.
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # The chat template adds the first token itself.


def _describe_tensor(writer: gguf.GGUFWriter, tensor: _Tensor) -> None:
    # The vectors are the norms, which llama.cpp wants at full precision.
    kind = gguf.GGMLQuantizationType.F32 if len(tensor.shape) == 1 else _Q8_0
    size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
    writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)


def _encode(weights: Path, tensor: _Tensor, config: dict[str, Any]) -> NDArray[Any]:
    # Each tensor has a mapping of its own, so its pages leave this process when it is done.
    with weights.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    bits = np.frombuffer(mapped, "<u2", math.prod(tensor.shape), tensor.offset).reshape(tensor.shape)
    if bits.ndim == 1:
        return _widen(bits)
    if tensor.name.endswith("attn_q.weight"):
        bits = _interleave(bits, config["num_attention_heads"])
    elif tensor.name.endswith("attn_k.weight"):
        bits = _interleave(bits, config["num_key_value_heads"])
    starts = range(0, len(bits), _ROWS_AT_ONCE)
    return np.concatenate([gguf.quantize(_widen(bits[row : row + _ROWS_AT_ONCE]), _Q8_0) for row in starts])


def _widen(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _interleave(rows: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """The checkpoint rotates each row of a head with the one half a head on; llama.cpp, with the next one."""
    order = np.arange(len(rows)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return rows[order.ravel()]
