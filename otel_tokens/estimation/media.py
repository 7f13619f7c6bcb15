"""What images, audio, video and documents cost, by each provider's rule and by recorded bills."""

import re
from collections.abc import Callable
from functools import partial
from math import ceil, sqrt
from typing import NamedTuple

from otel_tokens.estimation.media_headers import Encoded, audio_seconds, image_size, pdf_pages
from otel_tokens.model import Media

# For a link or a file id, which say nothing about what is behind them.
_USUAL_IMAGE = (1024, 768)
_USUAL_SECONDS = 30
_USUAL_PAGES = 2

_VIDEO_BYTES_PER_SECOND = 250_000
_TEXT_SAMPLE = 3000
_GEMINI_LEVELS = {"low": 280, "medium": 560, "ultra_high": 2240}


def _tiles(base: int, per_tile: int, width: float, height: float, quality: str) -> float:
    if quality == "low":
        return base
    shrink = min(1, 2048 / max(width, height), 768 / min(width, height))
    return base + per_tile * ceil(int(width * shrink) / 512) * ceil(int(height * shrink) / 512)


def _patches(side: int, longest: int, most: int, each: float, width: float, height: float, quality: str) -> float:
    shrink = min(1, longest / max(width, height), sqrt(most * side * side / (width * height)))
    return each * min(most, ceil(width * shrink / side) * ceil(height * shrink / side))


def _patches_by_detail(width: float, height: float, quality: str) -> float:
    longest, most = {"low": (512, 256), "original": (6000, 10_000)}.get(quality, (2048, 2500))
    return _patches(32, longest, most, 1.2, width, height, quality)


def _crops(width: float, height: float, quality: str) -> float:
    if max(width, height) <= 384:
        return 258
    side = min(768, max(256, min(width, height) / 1.5))
    return 258 * (1 + min(16, ceil(width / side) * ceil(height / side)))


class Rule(NamedTuple):
    image: Callable[[float, float, str], float]
    page: int = 700  # Its picture and a usual amount of text.
    audio_second: int = 10
    video_second: int = 295


_RULES = {
    r"claude-(?:[a-z]+-)?(?:v?[123]|4(?!-[7-9]))": Rule(partial(_patches, 28, 1568, 1568, 1), 2000),
    r"claude": Rule(partial(_patches, 28, 2576, 4784, 1), 2200),
    r"gemini-(?:1|2-0)": Rule(_crops, 258, 25, 285),
    r"gemini-2": Rule(lambda width, height, quality: 64 if quality == "low" else 258, 258, 32),
    r"gemini": Rule(lambda width, height, quality: _GEMINI_LEVELS.get(quality, 1100), 530, 25, 90),
    r"gpt-4o-mini": Rule(partial(_tiles, 2833, 5667)),
    r"gpt-4-1-mini": Rule(partial(_patches, 32, 2048, 1536, 1.62)),
    r"gpt-4-1-nano": Rule(partial(_patches, 32, 2048, 1536, 2.46)),
    r"gpt-5(?:-\d)?-(?:mini|nano)": Rule(partial(_patches, 32, 2048, 1536, 1.2)),
    r"\bo4-mini": Rule(partial(_patches, 32, 2048, 1536, 1.72)),
    r"\bo[13]\b": Rule(partial(_tiles, 75, 150)),
    r"gpt-(?:5-[2-9](?!\d)|[6-9])": Rule(_patches_by_detail),
    r"gpt-5": Rule(partial(_tiles, 70, 140)),
    r"": Rule(partial(_tiles, 85, 170)),
}


def media_tokens(media: Media, model: str, count_text: Callable[[str], float]) -> float:
    """`model` is a plain name, as `families.plain_name` gives it."""
    rule = next(rule for pattern, rule in _RULES.items() if re.search(pattern, model))
    file = Encoded(media.source)
    if media.kind == "image":
        return rule.image(*image_size(file) or _USUAL_IMAGE, media.quality)
    if media.kind == "audio":
        return rule.audio_second * (audio_seconds(file) or _USUAL_SECONDS)
    if media.kind == "video":
        return rule.video_second * (ceil(file.size / _VIDEO_BYTES_PER_SECOND) or _USUAL_SECONDS)
    head = file.read(0, _TEXT_SAMPLE)
    if not head:
        return rule.page * _USUAL_PAGES
    if head.startswith(b"%PDF") or b"\0" in head:
        return rule.page * pdf_pages(file)
    return count_text(head.decode("utf-8", "ignore")) * file.size / len(head)
