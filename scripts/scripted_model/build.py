"""Build a small model with gpt-oss's vocabulary that speaks the Harmony replies of replies.py.

It shows what an unmodified server does with a given sequence of tokens, and nothing about
which sequences gpt-oss writes. The folder gets model.gguf for llama-server and Ollama, a
Hugging Face checkpoint for vLLM, and replies.json with each reply's token ids.

Usage: build.py o200k_base.tiktoken OUTPUT_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import gguf
import vocabulary
import weights
from replies import REPLIES
from vocabulary import Vocabulary
from weights import HEAD_SIZE, HEADS, HIDDEN_SIZE, ROPE_THETA, Tensor

HERE = Path(__file__).parent
CHAT_TEMPLATE = (HERE / "harmony.jinja").read_text(encoding="utf-8")
CONTEXT_LENGTH = 16384
NORM_EPSILON = 1e-5

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PIECES = [
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTION}",
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTION}",
    r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
    r"\s*[\r\n]+",
    r"\s+(?!\S)",
    r"\s+",
]


def describe_model(writer: gguf.GGUFWriter, mlp_units: int) -> None:
    writer.add_name("scripted-gpt-oss")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(vocabulary.SIZE)
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_block_count(1)
    writer.add_embedding_length(HIDDEN_SIZE)
    writer.add_feed_forward_length(mlp_units)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_rope_freq_base(ROPE_THETA)
    writer.add_rope_dimension_count(HEAD_SIZE)


def describe_tokenizer(writer: gguf.GGUFWriter, words: Vocabulary) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-4o")
    writer.add_token_list([*words.tokens, *words.special])
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(words.tokens)
        + [gguf.TokenType.CONTROL] * len(words.special)
    )
    writer.add_token_merges(words.merges)
    writer.add_bos_token_id(vocabulary.START_OF_TEXT)
    writer.add_eos_token_id(vocabulary.RETURN)
    writer.add_pad_token_id(vocabulary.END_OF_TEXT)
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def write_gguf(path: Path, tensors: dict[str, Tensor], words: Vocabulary) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    describe_model(writer, weights.mlp_units(tensors))
    describe_tokenizer(writer, words)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for name, tensor in tensors.items():
        if "q_proj" in name or "k_proj" in name:
            # Hugging Face keeps a head's rotary pairs in two halves, llama.cpp side by side.
            halves = tensor.reshape(HEADS, 2, -1, HIDDEN_SIZE)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            sys.exit(f"llama.cpp has no place for the tensor {name}")
        writer.add_tensor(gguf_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_safetensors(path: Path, tensors: dict[str, Tensor]) -> None:
    index = {}
    start = 0
    for name, tensor in tensors.items():
        index[name] = {
            "dtype": f"F{8 * tensor.itemsize}",
            "shape": tensor.shape,
            "data_offsets": [start, start + tensor.nbytes],
        }
        start += tensor.nbytes
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    contents = b"".join(tensor.tobytes() for tensor in tensors.values())
    path.write_bytes(len(header).to_bytes(8, "little") + header + contents)


def model_config(mlp_units: int) -> dict[str, Any]:
    return {
        # vLLM turns Harmony on by `model_type`, and picks the layers by `architectures`.
        "model_type": "gpt_oss",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary.SIZE,
        "max_position_embeddings": CONTEXT_LENGTH,
        "num_hidden_layers": 1,
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": mlp_units,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "head_dim": HEAD_SIZE,
        "hidden_act": "silu",
        "rms_norm_eps": NORM_EPSILON,
        "attention_bias": False,
        "rope_parameters": {"rope_type": "default", "rope_theta": ROPE_THETA},
        "layer_types": ["full_attention"],
        "sliding_window": None,
        "tie_word_embeddings": False,
        "dtype": "float32",
        "eos_token_id": vocabulary.RETURN,
        "pad_token_id": vocabulary.END_OF_TEXT,
    }


def tokenizer(words: Vocabulary) -> dict[str, Any]:
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": False,
    }
    split = {
        "type": "Split",
        "pattern": {"Regex": "|".join(O200K_PIECES)},
        "behavior": "Isolated",
        "invert": False,
    }
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "decoder": byte_level,
        "added_tokens": [
            {"id": token, "content": text, "special": True, **off}
            for text, token in words.special.items()
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {text: token for token, text in enumerate(words.tokens)},
            "merges": words.merges,
        },
    }


def json_files(tensors: dict[str, Tensor], words: Vocabulary) -> dict[str, Any]:
    stop_tokens = [vocabulary.RETURN, vocabulary.END_OF_TEXT, vocabulary.CALL]
    return {
        "config.json": model_config(weights.mlp_units(tensors)),
        "generation_config.json": {
            "bos_token_id": vocabulary.START_OF_TEXT,
            "eos_token_id": stop_tokens,
            "pad_token_id": vocabulary.END_OF_TEXT,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|startoftext|>",
            "eos_token": "<|return|>",
            "pad_token": "<|endoftext|>",
            "chat_template": CHAT_TEMPLATE,
        },
        "tokenizer.json": tokenizer(words),
        "replies.json": {
            keyword: {"text": text, "ids": words.encode(text)}
            for keyword, text in REPLIES.items()
        },
    }


def build(tiktoken_file: Path, folder: Path) -> None:
    words = Vocabulary(tiktoken_file)
    tensors = weights.build(words)
    folder.mkdir(parents=True, exist_ok=True)
    write_gguf(folder / "model.gguf", tensors, words)
    write_safetensors(folder / "model.safetensors", tensors)
    for name, contents in json_files(tensors, words).items():
        (folder / name).write_text(json.dumps(contents), encoding="utf-8")
    shutil.copy(HERE / "Modelfile", folder)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build(Path(sys.argv[1]), Path(sys.argv[2]))
