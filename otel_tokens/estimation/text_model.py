"""Counts tokens without a vocabulary.

Tokenizers cut where the kind of character changes. So each byte is put in one of 16 classes, and each pair of
neighbouring classes has a fitted weight: lower case after a space is about one token, after lower case next to none.
Bytes outside ASCII have a weight of their own, which tells scripts apart. Every step is one call into C.
"""

from binascii import a2b_hex
from string import ascii_lowercase, ascii_uppercase, digits
from zlib import adler32

UNIT = 128  # Weights are bytes, in this fraction of a token.
WHOLE = 3072  # Longer texts are sampled; the bill settles them anyway.
_WINDOW = 96
_MAX_WINDOWS = 160
_GOLDEN = 0.6180339887  # Shifts each window, so that lines of one length cannot fall into step with the sample.
_SUMMED = 256  # So many bytes cannot overflow Adler-32's running sum.
_LETTERS_PER_ACCENT = 50

# A class is a hex digit, so that `a2b_hex` packs two neighbours into one byte. "e" is any other byte; "f" an end.
_CLASSES = (ascii_lowercase, ascii_uppercase, digits, " \t", "\n\r", ".,;", '"', "'", "_", "-/", "([{<", ")]}>", ":=")
_CLASS_OF = bytes(
    b"0123456789abcde"[next((at for at, members in enumerate(_CLASSES) if chr(byte) in members), 13 + (byte < 128))]
    for byte in range(256)
)
_ASCII = bytes(range(128))
_NOT_ACCENTS = bytes(byte for byte in range(256) if not 0xC3 <= byte <= 0xC6)


class TextModel:
    __slots__ = ("_pairs", "_high", "_foreign")

    def __init__(self, pairs: bytes, high: bytes, foreign: float) -> None:
        """Weights for the 256 pairs of classes, the 128 bytes above ASCII, and a letter of an accented language."""
        self._pairs, self._high, self._foreign = pairs, bytes(128) + high, foreign

    def count(self, text: str) -> float:
        if len(text) > WHOLE:
            some = sample(text)
            return self._tokens(some) * len(text) / len(some)
        return (round(self._tokens(text)) or 1) if text else 0

    def _tokens(self, text: str) -> float:
        data = text.encode("utf-8", "surrogatepass")
        tokens = _total(class_pairs(data).translate(self._pairs)) / UNIT
        if len(data) > len(text):
            high = high_bytes(data)
            tokens += _total(high.translate(self._high)) / UNIT + self._foreign * foreign_letters(data, high)
        return tokens


def class_pairs(data: bytes) -> bytes:
    # Going twice round a ring of odd length meets every pair once.
    return a2b_hex(((b"ff" if len(data) & 1 else b"f") + data.translate(_CLASS_OF)) * 2)


def high_bytes(data: bytes) -> bytes:
    return data.translate(None, _ASCII)


def foreign_letters(data: bytes, high: bytes) -> int:
    """The plain letters that stand among accented ones. Such words take more tokens than English ones."""
    accents = len(high.translate(None, _NOT_ACCENTS))
    return accents and min(accents * _LETTERS_PER_ACCENT, data.translate(_CLASS_OF).count(b"0"))


def digit_count(text: str) -> float:
    some = sample(text) if len(text) > WHOLE else text
    return some.encode("ascii", "ignore").translate(_CLASS_OF).count(b"2") * len(text) / (len(some) or 1)


def sample(text: str) -> str:
    windows = min(_MAX_WINDOWS, 20 + len(text) // 2048)
    stride = (len(text) - _WINDOW) / windows
    starts = [int((index + index * _GOLDEN % 1) * stride) for index in range(windows)]
    return "".join([text[start : start + _WINDOW] for start in starts])


def _total(weights: bytes) -> int:
    """`sum`, ten times as fast."""
    if len(weights) <= _SUMMED:
        return adler32(weights, 0) & 0xFFFF
    total = 0
    for start in range(0, len(weights), _SUMMED):
        total += adler32(weights[start : start + _SUMMED], 0) & 0xFFFF
    return total
