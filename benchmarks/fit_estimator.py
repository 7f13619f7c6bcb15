"""Fits the estimator's constants, reports its error on held-out data, and writes otel_tokens/estimation/fitted.py.

    uv run --python 3.12 --with numpy,scipy,tiktoken,ctok,ruff,'tokenizers<0.23' \\
        benchmarks/fit_estimator.py RECORDINGS TEXTS --gemma tokenizer.json [--blend tokenizer.json ...]

The text model is fitted to real tokenizers, and the framing to what recorded bills hold beyond their text.
docs/development/estimator.md describes both folders. `--only FAMILY...` fits just those families' framing,
over the shipped text model, and needs only RECORDINGS.
"""

import argparse
import statistics
import subprocess
import sys
import textwrap
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from estimator_data import Exchange, Piece, exchanges, pieces, tokenizers
from scipy import sparse
from scipy.optimize import linprog, nnls

from otel_tokens.conversations.align import Alignment, Prompt
from otel_tokens.conversations.bill_split import Sizes
from otel_tokens.conversations.blocks import ContextState
from otel_tokens.conversations.tracker import ConversationTracker
from otel_tokens.estimation import fitted, text_model
from otel_tokens.estimation.families import FAMILIES, Framing
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import Reply, Usage

OPENAI = Framing(3, 4, 4, 4, call=5, further_call=8, call_name=2, result=5, tools=16, tools_in_responses=14)
OPENAI = OPENAI._replace(shared_system=3, named=4, named_name=1, serial=18, schema=12, schema_text=1)
REASONER = OPENAI._replace(request=2, call=7, result=7, tools=98, shared_system=0, named=0, named_name=0, serial=0)
CLAUDE = Framing(4, 3, 0, 3, 0, 25, 22, 1, 12, 20, 20, tool=3, thinking=29, schema=130, schema_text=1)
GEMINI = Framing(0, 1, 1, 1, call=6, further_call=6, call_name=2, argument=3, result=6, further_result=6)
CHATML = Framing(4, 5, 5, 5, 1, 16, 12, 1, 0, 11, 7, 70, 70, tool=1, schema_text=0.3)
NOVA = CHATML._replace(request=0, message=0, system=0, assistant=0, tools=330, tools_in_responses=330)


def claude(tools: int, forced: int, **changes: float) -> Framing:
    """From Anthropic's table of tool-use system prompts."""
    return CLAUDE._replace(tools=tools, tools_in_responses=tools, forced=forced - tools, **changes)


# Where a family's fit starts, and where a constant stays when no bill bears on it.
PRIORS = {
    "gpt-4": OPENAI,
    "gpt-4o": OPENAI,
    "gpt-5": REASONER,
    "gpt-oss": REASONER._replace(request=66, tools=40, tools_in_responses=40),
    "claude-3": claude(264, 340),
    "claude-4": claude(313, 315),
    "claude-4.5": claude(496, 588),
    "claude-4.6": claude(497, 589),
    "claude-4.7": claude(675, 804, request=8),
    "claude-4.8": claude(290, 410, request=3),
    "gemini-2.0": Framing(call_name=2),
    "gemini-2.5": GEMINI,
    "gemini-3": GEMINI,
    "nova-1": NOVA,
    "nova-2": NOVA._replace(tools=840),  # Every recording has tools, so a fit could not tell them from `request`.
    "command": Framing(call_name=1),
    "generic": CHATML,
}
PRIOR_WEIGHT = 2.5  # A constant moves only when it takes more than this many prompts closer to their bills.
SIGNED = ("tool", "forced", "named")
KIND_WEIGHTS = {"prompts": 5.0, "latin": 0.6, "other-scripts": 0.6}


def features(text: str) -> np.ndarray:
    data = text.encode("utf-8", "surrogatepass")
    high = text_model.high_bytes(data)
    pairs, singles = (np.bincount(list(each), minlength=256) for each in (text_model.class_pairs(data), high or b"\0"))
    pairs[0xFF] = 0  # It only pads the ring.
    return np.r_[pairs, singles[128:], text_model.foreign_letters(data, high)]


def fit_text(rows: sparse.csr_matrix, tokens: np.ndarray, importance: np.ndarray) -> tuple[str, str, float]:
    """Least relative error by reweighted least squares, with weights that fit a byte."""
    # A pair or byte that the texts never hold falls back on these.
    fallback = np.r_[np.full(255, 0.7), 0, np.full(128, 0.3), 0]
    errors = np.ones(len(tokens))
    for _ in range(8):
        weighted = rows.multiply((importance / (tokens + 10) / np.maximum(errors, 0.15 + 0.01 * tokens))[:, None])
        gram, moments = (weighted.T @ rows).toarray() + np.eye(len(fallback)), weighted.T @ tokens + fallback
        weights = solve(gram, moments)
        errors = abs(rows @ weights - tokens)
    # Round the commonest first, and let the rest make up for it.
    free = np.ones(len(weights), bool)
    for group in np.split(np.argsort(-gram.diagonal()[:-1]), [1, 2, 4, 8, 16, 32, 64]):
        weights[group] = np.minimum(255, np.round(weights[group] * text_model.UNIT)) / text_model.UNIT
        free[group] = False
        weights[free] = solve(gram[free][:, free], moments[free] - gram[free][:, ~free] @ weights[~free])
    table = bytes(np.round(weights[:-1] * text_model.UNIT).astype(np.uint8))
    return table[:256].hex(), table[256:].hex(), round(float(weights[-1]), 4)


def solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(gram)
    return nnls(root.T, np.linalg.solve(root, moments), maxiter=20_000)[0]


def first_estimate(exchange: Exchange, tokenizer, framing: Framing | None = None) -> float:
    sizer = Sizer(exchange.request.model, tokenizer, exchange.host, framing)
    return Sizes(Alignment(Prompt(exchange.request, sizer), ContextState(), True)).forecast.tokens


def framing_row(exchange: Exchange, tokenizer) -> tuple[np.ndarray, float]:
    """The estimate is linear in the constants: how often each counts, and what the bill holds beyond the prior."""
    prior = PRIORS[exchange.family.name]
    start = first_estimate(exchange, tokenizer, prior)
    moved = (prior._replace(**{name: value + 1}) for name, value in prior._asdict().items())
    return np.array([first_estimate(exchange, tokenizer, each) - start for each in moved]), exchange.billed - start


def fit_framing(prior: Framing, rows: list[tuple[np.ndarray, float, float]]) -> dict[str, float]:
    """Least absolute error, so that an odd bill moves nothing."""
    values = np.array(prior, float)
    if rows:
        counts, gaps, weights = map(np.array, zip(*rows, strict=True))
        pull = PRIOR_WEIGHT * np.array([max(1, np.median(each[each > 0])) if any(each > 0) else 1 for each in counts.T])
        slack = sparse.eye(len(rows))
        down = [(0, None if name in SIGNED else value) for name, value in prior._asdict().items()]
        moves = linprog(
            np.r_[pull, pull, weights, weights],
            A_eq=sparse.hstack([counts, -counts, slack, -slack]),
            b_eq=gaps,
            bounds=[(0, None)] * len(prior) + down + [(0, None)] * 2 * len(rows),
        ).x
        values += moves[: len(prior)] - moves[len(prior) : 2 * len(prior)]
    return {name: short for name, value in zip(prior._fields, values, strict=True) if (short := round(float(value), 2))}


class Fitter:
    def __init__(self, recorded: list[Exchange], texts: list[Piece], real: dict) -> None:
        distinct = {(each.family.name, each.prompt): each for each in recorded if each.countable}.values()
        prompts: dict[str, Piece] = {}
        for each in distinct:
            first_estimate(
                each, lambda text, at=each.source: prompts.setdefault(text, Piece("prompts", at, text)), OPENAI
            )
        self.pieces = texts + [piece for piece in prompts.values() if len(piece.text) <= text_model.WHOLE]
        self.rows = sparse.csr_matrix(np.array([features(piece.text) for piece in self.pieces], float))
        self.tokens = {name: np.array([count(piece.text) for piece in self.pieces]) for name, count in real.items()}
        self.bills = [(each, *framing_row(each, real[each.family.vocabulary])) for each in distinct]

    def fit(self, held_out: set[str]) -> None:
        """Puts the constants into `fitted`, where the estimator reads them."""
        used = np.array([piece.origin not in held_out for piece in self.pieces])
        importance = np.array([KIND_WEIGHTS.get(piece.kind, 1.0) for piece in self.pieces])[used]
        fitted.TEXT = {name: fit_text(self.rows[used], each[used], importance) for name, each in self.tokens.items()}
        fit_families([family.name for family in FAMILIES], self.bills, held_out)


def fit_families(names: list[str], bills: list[tuple], held_out: set[str]) -> None:
    for name in names:
        used = [bill for bill in bills if bill[0].family.name == name and bill[0].source not in held_out]
        rows = [(counts, gap, min(1, 300 / each.billed) ** 0.5) for each, counts, gap in used]
        fitted.FRAMING[name] = fit_framing(PRIORS[name], rows)


def replay(recorded: list[Exchange], errors: dict[str, list[float]], learning: bool) -> None:
    """Each prompt is scored the first time that it is seen."""
    tracker, seen = ConversationTracker(), set()
    for each in recorded:
        plan = tracker.plan(each.request, tracker.sizer(each.host, each.request.model))
        estimate = plan.sizes.expected
        if learning:
            tracker.commit(plan, each.billed, Reply(usage=Usage(each.billed), server_work=not each.countable))
        if each.countable and each.prompt not in seen:
            seen.add(each.prompt)
            for name in ("all", each.slice):
                errors[name].append(100 * abs(estimate - each.billed) / each.billed)


def text_errors(fitter: Fitter, held_out: set[str], errors: dict[str, list[float]]) -> None:
    for name, (pairs, high, foreign) in fitted.TEXT.items():
        count = text_model.TextModel(bytes.fromhex(pairs), bytes.fromhex(high), foreign).count
        for piece, tokens in zip(fitter.pieces, fitter.tokens[name], strict=True):
            if piece.origin in held_out and tokens >= 50:
                errors[f"{name} {piece.kind}"].append(100 * abs(count(piece.text) - tokens) / tokens)


def show(title: str, errors: dict[str, list[float]]) -> None:
    print(f"\n{title:44} {'n':>5} median    p90")
    for name, found in sorted(errors.items()):
        print(f"{name:44} {len(found):5} {statistics.median(found):5.1f}% {sorted(found)[int(0.9 * len(found))]:5.1f}%")


def write(path: Path) -> None:
    def lines(digits: str) -> str:
        return "\n".join(map(repr, textwrap.wrap(digits, 96)))

    text = "".join(f"{name!r}: ({lines(a)}, {lines(b)}, {c}),\n" for name, (a, b, c) in fitted.TEXT.items())
    path.write_text(
        '"""Written by benchmarks/fit_estimator.py; docs/accuracy.md credits the data. Do not edit."""\n\n'
        "# The arguments of TextModel, with the tables in hex.\n"
        f"TEXT: dict[str, tuple[str, str, float]] = {{{text}}}\n\n"
        "# The fields of Framing that are not zero.\n"
        f"FRAMING: dict[str, dict[str, float]] = {fitted.FRAMING!r}\n"
    )
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", path], check=True)


def fit_only(names: list[str], recorded: list[Exchange]) -> None:
    distinct = {(each.family.name, each.prompt): each for each in recorded if each.countable}.values()
    bills = [(each, *framing_row(each, None)) for each in distinct if each.family.name in names]
    cold, warm, shipped = defaultdict(list), defaultdict(list), defaultdict(list)
    for source in sorted({each.source for each in recorded}):
        fit_families(names, bills, {source})
        theirs = [each for each in recorded if each.source == source]
        replay(theirs, cold, learning=False)
        replay(theirs, warm, learning=True)
    fit_families(names, bills, set())
    write(Path(fitted.__file__))
    replay(recorded, shipped, learning=True)
    show("Held-out repository, before any bill", cold)
    show("Held-out repository, learning from bills", warm)
    show("Fitted to everything, learning from bills", shipped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("texts", type=Path, nargs="?")
    parser.add_argument("--gemma", type=Path, help="Gemma 3's tokenizer.json, which Gemini shares")
    parser.add_argument("--blend", type=Path, nargs="*", default=[], help="more tokenizers for the generic average")
    parser.add_argument("--no-holdout", action="store_true", help="skip the held-out report, which fits many times")
    parser.add_argument("--only", nargs="+", choices=PRIORS, metavar="FAMILY")
    args = parser.parse_args()
    if args.only:
        fit_only(args.only, exchanges(args.recordings))
        return
    if not (args.texts and args.gemma):
        parser.error("give TEXTS and --gemma, or --only")

    recorded, texts = exchanges(args.recordings), pieces(args.texts)
    fitter = Fitter(recorded, texts, tokenizers(args.gemma, args.blend))
    if not args.no_holdout:
        cold, warm, on_text = defaultdict(list), defaultdict(list), defaultdict(list)
        sources = sorted({each.source for each in recorded})
        for index, source in enumerate(sources):
            files = {piece.origin for piece in texts if zlib.crc32(piece.origin.encode()) % len(sources) == index}
            fitter.fit({source, *files})
            theirs = [each for each in recorded if each.source == source]
            replay(theirs, cold, learning=False)
            replay(theirs, warm, learning=True)
            text_errors(fitter, {source, *files}, on_text)
        show("Held-out texts of 50 tokens or more", on_text)
        show("Held-out repository, before any bill", cold)
        show("Held-out repository, learning from bills", warm)
    fitter.fit(set())
    write(Path(fitted.__file__))
    errors = defaultdict(list)
    replay(recorded, errors, learning=True)
    show("Fitted to everything, learning from bills", errors)


if __name__ == "__main__":
    main()
