"""Turns the replies into the weights of a Llama with one layer.

Four attention heads copy the four previous tokens, and a fifth copies the keyword.
Each unit of the MLP is one rule: (keyword, last five tokens) -> next token.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
import replies
import vocabulary
from numpy.typing import NDArray
from vocabulary import Vocabulary

Tensor = NDArray[np.floating]

HIDDEN_SIZE = 64
HEADS = 6
HEAD_SIZE = 32
ROPE_THETA = 1e6
CONTEXT_TOKENS = 5
TOKEN_BITS = 8
KEYWORD_BITS = 5
LAYER = "model.layers.0."

# The residual stream. CONSTANT holds BIAS, which is so large that RMSNorm is nearly a fixed factor.
BIAS = 256.0
CONSTANT = 0
KEYWORD_STRENGTH = 1
OWN_KEYWORD = slice(2, 7)
PROMPT_KEYWORD = slice(7, 12)
NEXT_TOKEN = slice(12, 20)
TOKENS_BACK = [slice(20 + 8 * back, 28 + 8 * back) for back in range(CONTEXT_TOKENS)]


class Condition(NamedTuple):
    # An index into REPLIES. Reply 0 applies to every prompt, at a lower priority.
    reply: int
    context: tuple[int, ...]


Rules = dict[Condition, int]
Codes = dict[int, Tensor]


def zeros(*shape: int) -> Tensor:
    return np.zeros(shape, np.float32)


def signs(number: int, bits: int) -> Tensor:
    return np.array([1.0 if number >> bit & 1 else -1.0 for bit in range(bits)])


def rules_of(words: Vocabulary) -> Rules:
    prompt_end = words.encode("<|end|>" + replies.NEXT)
    end, start, assistant = prompt_end
    (filler,) = words.encode(replies.FILLER)
    rules = {
        Condition(0, ()): filler,
        Condition(0, (end,)): start,
        Condition(0, (end, start)): assistant,
    }
    for reply, text in enumerate(replies.REPLIES.values()):
        tokens = prompt_end + words.encode(text)
        for at in range(len(prompt_end), len(tokens)):
            condition = Condition(reply, tuple(tokens[:at][-CONTEXT_TOKENS:]))
            if rules.get(condition, tokens[at]) != tokens[at]:
                sys.exit(f"the same five tokens go on in two ways in {text}")
            rules[condition] = tokens[at]
    return rules


def codes_of(rules: Rules, words: Vocabulary) -> Codes:
    """A vector for each token that the rules use."""
    end = words.special["<|end|>"]
    used = {*rules.values(), *(token for rule in rules for token in rule.context)}
    tokens = [vocabulary.RETURN, *sorted(used - {vocabulary.RETURN, end})]
    numbers = [n for n in range(2**TOKEN_BITS) if n.bit_count() % 2 == 0]
    if len(tokens) > len(numbers):
        sys.exit(f"the replies may use {len(numbers)} different tokens at most")
    codes = {token: signs(n, TOKEN_BITS) for token, n in zip(tokens, numbers)}
    # One bit from <|return|>, so that it comes instead where ignore_eos bans that token.
    codes[end] = signs(1, TOKEN_BITS)
    return codes


def embeddings(codes: Codes, words: Vocabulary) -> dict[str, Tensor]:
    embed = zeros(vocabulary.SIZE, HIDDEN_SIZE)
    head = zeros(vocabulary.SIZE, HIDDEN_SIZE)
    embed[:, CONSTANT] = BIAS
    for token, code in codes.items():
        embed[token, TOKENS_BACK[0]] = code
        head[token, NEXT_TOKEN] = code
    for reply, keyword in list(enumerate(replies.REPLIES))[1:]:
        (token,) = words.encode(" " + keyword)
        embed[token, KEYWORD_STRENGTH] = (
            2 if keyword == replies.STRONGEST_KEYWORD else 1
        )
        embed[token, OWN_KEYWORD] = signs(reply, KEYWORD_BITS)
    return {
        "model.embed_tokens": embed.astype(np.float16),
        "lm_head": head.astype(np.float16),
    }


def attention() -> dict[str, Tensor]:
    query, key, value = (zeros(HEADS, HEAD_SIZE, HIDDEN_SIZE) for _ in range(3))
    output = zeros(HIDDEN_SIZE, HEADS, HEAD_SIZE)
    half = HEAD_SIZE // 2
    sharpness = 40 * HEAD_SIZE**0.5 / BIAS
    speeds = ROPE_THETA ** (-np.arange(half) / half)
    # The rotary embedding makes the score of head n peak n tokens back.
    for back in range(1, CONTEXT_TOKENS):
        query[back, :half, CONSTANT] = sharpness * np.cos(back * speeds)
        query[back, half:, CONSTANT] = -sharpness * np.sin(back * speeds)
        key[back, :half, CONSTANT] = 1 / BIAS
        value[back, :TOKEN_BITS, TOKENS_BACK[0]] = np.eye(TOKEN_BITS)
        output[TOKENS_BACK[back], back, :TOKEN_BITS] = np.eye(TOKEN_BITS)
    # Head 0 finds the keyword at any distance, since the slowest rotary pair hardly turns.
    query[0, half - 1, CONSTANT] = sharpness
    key[0, half - 1, KEYWORD_STRENGTH] = 1
    value[0, :KEYWORD_BITS, OWN_KEYWORD] = np.eye(KEYWORD_BITS)
    output[PROMPT_KEYWORD, 0, :KEYWORD_BITS] = np.eye(KEYWORD_BITS)
    return {
        LAYER + "self_attn.q_proj": query.reshape(-1, HIDDEN_SIZE),
        LAYER + "self_attn.k_proj": key.reshape(-1, HIDDEN_SIZE),
        LAYER + "self_attn.v_proj": value.reshape(-1, HIDDEN_SIZE),
        LAYER + "self_attn.o_proj": output.reshape(HIDDEN_SIZE, -1),
    }


def mlp(rules: Rules, codes: Codes) -> dict[str, Tensor]:
    units = 32 * math.ceil(len(rules) / 32)
    gate = zeros(units, HIDDEN_SIZE)
    up = zeros(units, HIDDEN_SIZE)
    down = zeros(HIDDEN_SIZE, units)
    for unit, ((reply, context), token) in enumerate(rules.items()):
        priority = len(context)
        for back, earlier in enumerate(reversed(context)):
            gate[unit, TOKENS_BACK[back]] = codes[earlier]
        if reply != 0:
            gate[unit, PROMPT_KEYWORD] = signs(reply, KEYWORD_BITS)
            priority += 3
        # The gate sums to 1 on a full match, and to -1 or less otherwise.
        gate[unit, CONSTANT] = (1 - np.abs(gate[unit]).sum()) / BIAS
        up[unit, CONSTANT] = 3.0**priority / BIAS / 4
        down[NEXT_TOKEN, unit] = codes[token]
    return {
        # The factor makes SiLU a switch.
        LAYER + "mlp.gate_proj": gate * 24,
        LAYER + "mlp.up_proj": up,
        LAYER + "mlp.down_proj": down,
    }


def build(words: Vocabulary) -> dict[str, Tensor]:
    """The tensors, by their names in a Hugging Face checkpoint."""
    rules = rules_of(words)
    codes = codes_of(rules, words)
    norm = np.full(HIDDEN_SIZE, BIAS / HIDDEN_SIZE**0.5, np.float32)
    norms = [
        "model.norm",
        LAYER + "input_layernorm",
        LAYER + "post_attention_layernorm",
    ]
    tensors = {
        **embeddings(codes, words),
        **dict.fromkeys(norms, norm),
        **attention(),
        **mlp(rules, codes),
    }
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def mlp_units(tensors: dict[str, Tensor]) -> int:
    return len(tensors[LAYER + "mlp.up_proj.weight"])
