"""Named parts of a prompt. An app names a text, and we find it again in whatever message a template puts it.

What is named belongs to the process, since a constant is often named on import, before anything is instrumented.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice

from otel_tokens.conversations.blocks import Block
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.runtime.guard import LOCK

MAX_NAMES = 32
_MAX_NAME = 64
_MAX_TEXTS, _MAX_CHARACTERS = 2000, 2_000_000  # For one name. Those that were used longest ago go first.
_MAX_UNANCHORED = 32  # Texts too short to have an anchor are searched for one by one, so only the latest are.
_SHORTEST_PIECE = 12
_ANCHORS, _ANCHORED_WITHIN = 2, 1500
_MAX_PER_ANCHOR = 8
_MAX_SEARCHED = 400_000  # Characters of a call's new text.

Section = tuple[str, str]  # Its name and its text.


class _Name:
    __slots__ = ("texts", "size")

    def __init__(self) -> None:
        self.texts: OrderedDict[str, list[str]] = OrderedDict()  # Each with its anchors.
        self.size = 0


_names: OrderedDict[str, _Name] = OrderedDict()
_by_anchor: dict[str, list[Section]] = {}
_unanchored: OrderedDict[Section, None] = OrderedDict()


def remember(name: str, text: str) -> None:
    """Have `text` counted under `name` in the prompts that hold it."""
    name, text = name[:_MAX_NAME].encode("utf-8", "replace").decode(), text.strip()
    if not text or len(text) > _MAX_CHARACTERS:
        return
    with LOCK:
        named = _names.get(name) or _names.setdefault(name, _Name())
        if text not in named.texts:
            # The first and the last piece may run into the template's own words.
            inner = (piece for piece in _pieces(text[:_ANCHORED_WITHIN])[1:-1] if len(piece) >= _SHORTEST_PIECE)
            named.texts[text] = anchors = sorted(set(inner), key=len)[-_ANCHORS:]
            named.size += len(text)
            for anchor in anchors:
                _by_anchor[anchor] = [*_by_anchor.get(anchor, ())[1 - _MAX_PER_ANCHOR :], (name, text)]
        _refresh(name, text)
        while len(named.texts) > _MAX_TEXTS or named.size > _MAX_CHARACTERS:
            _forget_oldest(name)
        if len(_names) > MAX_NAMES:
            oldest = next(iter(_names))
            while _names[oldest].texts:
                _forget_oldest(oldest)
            del _names[oldest]


def measure(fresh: Sequence[Block], blocks: Sequence[Block], sizer: Sizer) -> dict[str, int]:
    """Look for named texts in the new blocks, and return the tokens under each name in the whole prompt."""
    left = _MAX_SEARCHED
    for block in fresh:
        if block.estimate and 0 < len(block.part.text) <= left:
            left -= len(block.part.text)
            block.sections = _shares(block, sizer)
    totals: dict[str, int] = {}
    for block in blocks:
        for name, share in block.sections:
            totals[name] = totals.get(name, 0) + round(share * block.tokens)
    return dict(islice(totals.items(), MAX_NAMES))


def any_named() -> bool:
    return bool(_names)


def _shares(block: Block, sizer: Sizer) -> tuple[tuple[str, float], ...]:
    text = block.part.text
    pieces = set(_pieces(text))
    with LOCK:
        candidates = {each for anchor in _by_anchor.keys() & pieces for each in _by_anchor[anchor]}
        candidates.update(islice(reversed(_unanchored), 2 * _MAX_SEARCHED // len(text)))
    shares: dict[str, float] = {}
    counted: list[Section] = []
    for name, named in sorted(candidates, key=lambda section: -len(section[1])):
        if times := text.count(named):
            times -= sum(longer.count(named) for other, longer in counted if other == name)
            counted.append((name, named))
        if times <= 0 and not (pieces and "\n" in named):
            continue
        if amount := times or _share_present(named, pieces, [longer for other, longer in counted if other == name]):
            shares[name] = min(1.0, shares.get(name, 0.0) + amount * sizer.text(named) / block.estimate)
            with LOCK:
                _refresh(name, named)
    return tuple(shares.items())


def _share_present(named: str, pieces: set[str], whole: Sequence[str]) -> float:
    """For a text that a template has indented, escaped or cut. Texts that were found `whole` explain their pieces."""
    own = set(_pieces(named))
    present = own & pieces
    for text in whole:
        present.difference_update(_pieces(text))
    share = sum(map(len, present)) / (sum(map(len, own)) or 1)
    return share if share >= 0.5 else 0.0


def _pieces(text: str) -> list[str]:
    """Lines and sentences, also of a text that was written into JSON."""
    return [*map(str.strip, text.replace("\\n", "\n").replace(". ", ".\n").replace('", "', "\n").split("\n"))]


def _refresh(name: str, text: str) -> None:
    if (named := _names.get(name)) and text in named.texts:
        _names.move_to_end(name)
        named.texts.move_to_end(text)
        if not named.texts[text]:
            _unanchored[name, text] = None
            _unanchored.move_to_end((name, text))
            if len(_unanchored) > _MAX_UNANCHORED:
                _unanchored.popitem(last=False)


def _forget_oldest(name: str) -> None:
    named = _names[name]
    text, anchors = named.texts.popitem(last=False)
    named.size -= len(text)
    _unanchored.pop((name, text), None)
    for anchor in anchors:
        if others := [section for section in _by_anchor.pop(anchor, ()) if section != (name, text)]:
            _by_anchor[anchor] = others
