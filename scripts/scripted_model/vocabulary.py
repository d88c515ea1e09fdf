"""gpt-oss's vocabulary, o200k_harmony, from the ranks of o200k_base."""

import base64
import re
from pathlib import Path

SIZE = 201088
START_OF_TEXT = 199998
END_OF_TEXT = 199999
RETURN = 200002
CALL = 200012
NAMED = {
    START_OF_TEXT: "startoftext",
    END_OF_TEXT: "endoftext",
    RETURN: "return",
    200003: "constrain",
    200005: "channel",
    200006: "start",
    200007: "end",
    200008: "message",
    CALL: "call",
    200018: "endofprompt",
}

# Splits the scripted replies, though not any text, into pieces of one token each.
PIECE = re.compile(r'<\|\w+\|>|comment|[ ._]?[A-Za-z]+|\{"|":"|":|"\}|.')

# Byte-level BPE spells each byte as a printable character.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
UNPRINTABLE = [byte for byte in range(256) if byte not in PRINTABLE]
STAND_INS = {byte: 256 + index for index, byte in enumerate(UNPRINTABLE)}


def spell(token: bytes) -> str:
    return token.decode("latin-1").translate(STAND_INS)


class Vocabulary:
    def __init__(self, tiktoken_file: Path) -> None:
        rows = map(str.split, tiktoken_file.read_text(encoding="ascii").splitlines())
        self.ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
        self.tokens = [spell(token) for token in self.ranks]
        self.merges = [merge for token in self.ranks for merge in self.merges_of(token)]
        self.special = {
            f"<|{NAMED.get(token, f'reserved_{token}')}|>": token
            for token in range(len(self.ranks), SIZE)
        }

    def merges_of(self, token: bytes) -> list[str]:
        splits = [(token[:at], token[at:]) for at in range(1, len(token))]
        pairs = [(a, b) for a, b in splits if a in self.ranks and b in self.ranks]
        pairs.sort(key=lambda pair: (self.ranks[pair[0]], self.ranks[pair[1]]))
        return [f"{spell(left)} {spell(right)}" for left, right in pairs]

    def encode(self, reply: str) -> list[int]:
        return [
            self.special[piece] if piece in self.special else self.ranks[piece.encode()]
            for piece in PIECE.findall(reply)
        ]
