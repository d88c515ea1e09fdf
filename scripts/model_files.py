"""Reading a Hugging Face model and writing a GGUF file, for both converters."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    contents = memoryview(path.read_bytes())
    header_end = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(bytes(contents[8:header_end]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (header_end + offset for offset in entry["data_offsets"])
        match entry["dtype"]:
            case "F32":
                values = np.frombuffer(contents[start:end], dtype="<f4")
            case "BF16":
                # A bfloat16 is the upper half of a float32.
                halves = np.frombuffer(contents[start:end], dtype="<u2")
                values = (halves.astype(np.uint32) << 16).view(np.float32)
            case "I64":
                # A table of positions, which llama.cpp makes itself.
                continue
            case other:
                sys.exit(f"{name} is {other}, and only F32 and BF16 are supported")
        yield name, values.reshape(entry["shape"])


def describe_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def gguf_name(names: gguf.TensorNameMap, name: str) -> str:
    found: str | None = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if found is None:
        sys.exit(f"llama.cpp has no place for the tensor {name}")
    return found


def add_in_eight_bits(writer: gguf.GGUFWriter, name: str, weights: Weights) -> None:
    """Only a matrix is quantized."""
    if weights.ndim == 1:
        writer.add_tensor(name, weights)
    else:
        eight_bit = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(weights, eight_bit), raw_dtype=eight_bit)


def save(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
