"""Reads what the estimator is fitted to: recorded exchanges, sample texts and real tokenizers."""

import gzip
import json
import random
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from otel_tokens.calls import routes
from otel_tokens.estimation.families import Family, family_of
from otel_tokens.model import Request

_PROMPT_KEYS = ("system", "instructions", "messages", "input", "tools", "functions", "response_format", "text")
_PROMPT_KEYS += ("contents", "systemInstruction", "toolConfig", "message", "chat_history", "preamble")
_PIECES_PER_KIND = 2500


class Exchange(NamedTuple):
    source: str
    api: str
    host: str
    request: Request
    billed: int
    countable: bool  # The request's text alone determines the bill.
    family: Family

    @property
    def slice(self) -> str:
        api = self.api.removesuffix("_stream").removesuffix("_with_response").removesuffix("_v1")
        return api + (" with tools" if self.request.tools else "")

    @property
    def prompt(self) -> str:
        return json.dumps([self.request.body.get(key) for key in _PROMPT_KEYS], sort_keys=True)


class Piece(NamedTuple):
    kind: str
    origin: str  # The file or the repository; pieces are held out by it.
    text: str


def exchanges(folder: Path) -> list[Exchange]:
    found = []
    for path in [*sorted(folder.glob("*.jsonl.gz")), *sorted(folder.glob("*/*.jsonl.gz"))]:
        with gzip.open(path) as lines:
            for record in map(json.loads, lines):
                if record["usage"] and record["usage"]["input"] and (request := _chat_request(record)):
                    source, api, host, countable = (record[key] for key in ("source", "api", "host", "countable"))
                    family = family_of(request.model, host)
                    found.append(Exchange(source, api, host, request, record["usage"]["input"], countable, family))
    return found


def _chat_request(record: dict) -> Request | None:
    match, body = routes.find("POST", record["path"]), record["request"]
    formats = match.formats if match else ()
    wire_format = next((each for each in formats if len(formats) == 1 or each.recognises(body)), None)
    if not (wire_format and wire_format.operation in ("chat", "generate_content")):
        return None
    request = wire_format.read_request(body)
    request.model = request.model or match.model
    return request


def pieces(folder: Path) -> list[Piece]:
    """Cuts of 20 to 1,200 characters from the files in each subfolder, whose name is their kind."""
    choose, found = random.Random(0), []
    for kind in sorted(path for path in folder.iterdir() if path.is_dir()):
        files = [(path.name, path.read_text("utf-8")) for path in sorted(kind.iterdir())]
        for _ in range(_PIECES_PER_KIND):
            name, text = choose.choice(files)
            length = int(20 * 60 ** choose.random())
            start = choose.randrange(max(1, len(text) - length))
            cut = text[start : start + length]
            first, last = cut.find(" ", 0, 15) + 1, cut.rfind(" ", -15)  # Whole words, where there are any.
            if (cut := cut[first : last if last > first else None]).strip():
                found.append(Piece(kind.name, name, cut))
    return found


def tokenizers(gemma: Path, others: list[Path]) -> dict[str, Callable[[str], float]]:
    import ctok
    import tiktoken
    from tokenizers import Tokenizer

    def openai(name):
        encoding = tiktoken.get_encoding(name)
        return cache(lambda text: len(encoding.encode_ordinary(text)))

    def claude(version):
        frame = ctok.token_count("a", version) - 1
        return cache(lambda text: max(1, ctok.token_count(text, version) - frame) if text.strip() else len(text[:1]))

    def from_file(path):
        tokenizer = Tokenizer.from_file(str(path))
        return cache(lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids))

    known = {"o200k": openai("o200k_base"), "cl100k": openai("cl100k_base"), "gemma": from_file(gemma)}
    blend = [*known.values(), *map(from_file, others)]
    return known | {
        "claude-3": claude("3.0"),
        "claude-4.7": claude("4.8"),
        "generic": lambda text: sum(count(text) for count in blend) / len(blend),
    }
