"""Convert a BERT embedding model or reranker to an 8-bit GGUF file, without PyTorch.

Usage: bert_to_gguf.py MODEL_FOLDER OUTPUT.gguf
"""

import sys
from pathlib import Path
from typing import Any

import gguf
from model_files import (
    add_in_eight_bits,
    describe_sizes,
    gguf_name,
    read_json,
    read_tensors,
    save,
)

# The layers that turn the first token's state into a score.
SCORING_TENSORS = {
    "pooler.dense.weight": "cls.weight",
    "pooler.dense.bias": "cls.bias",
    "classifier.weight": "cls.output.weight",
    "classifier.bias": "cls.output.bias",
}
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"


def describe_model(
    writer: gguf.GGUFWriter, config: dict[str, Any], is_reranker: bool
) -> None:
    describe_sizes(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    pooling = gguf.PoolingType.RANK if is_reranker else gguf.PoolingType.MEAN
    writer.add_pooling_type(pooling)


def respell(piece: str) -> str:
    """Hugging Face marks the pieces inside a word, llama.cpp those that start one."""
    if piece.startswith("##"):
        return piece.removeprefix("##")
    return WORD_START + piece


def describe_tokenizer(
    writer: gguf.GGUFWriter, folder: Path, is_reranker: bool
) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = [respell(piece) for piece in sorted(ids, key=lambda piece: ids[piece])]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_sep_token_id(ids["[SEP]"])
    if is_reranker:
        # llama-server ends each half of a pair with EOS. A separator too would double it.
        writer.add_add_eos_token(True)
        writer.add_add_sep_token(False)


def convert(folder: Path, output: Path) -> None:
    config = read_json(folder / "config.json")
    is_reranker = config["architectures"] == ["BertForSequenceClassification"]
    writer = gguf.GGUFWriter(output, "bert")
    describe_model(writer, config, is_reranker)
    describe_tokenizer(writer, folder, is_reranker)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for full_name, weights in read_tensors(folder / "model.safetensors"):
        name = full_name.removeprefix("bert.")
        if name in SCORING_TENSORS:
            if is_reranker:
                writer.add_tensor(SCORING_TENSORS[name], weights)
        elif name.startswith(("embeddings.position", "embeddings.token_type")):
            # llama.cpp adds their rows to the states as they are stored.
            writer.add_tensor(gguf_name(names, name), weights)
        else:
            add_in_eight_bits(writer, gguf_name(names, name), weights)
    save(writer)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
