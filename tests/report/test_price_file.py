"""The price file, as users save and type it."""

import gzip

import pytest

from otel_tokens.pricing.custom import MAX_FILE_BYTES
from otel_tokens.testing import capture
from tests.report.support import as_json, ask, cli, save

PRICES = '# Per million\n["café-4.1"]\ninput = 2.5\noutput = 10\ncontext_window = 4000\n'


@pytest.fixture
def spans(server, tmp_path):
    with capture() as captured:
        ask(server, "café-4.1", input=1000, output=100)
        ask(server, "gpt-4o-mini", input=1000, output=0)
    return save(tmp_path / "spans.jsonl", captured.spans)


@pytest.mark.parametrize(
    "text",
    [
        PRICES,
        "\ufeff" + PRICES,
        PRICES.replace("\n", "\r\n\r\n"),
        PRICES.replace("\n", "\r"),
        PRICES.replace("2.5", '"2.50"'),
        PRICES.replace("café-4.1", " CAFÉ-4.1 "),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_saved_run_is_priced_afterwards(spans, tmp_path, text, pack):
    (tmp_path / "prices.toml").write_bytes(pack(text.encode()))
    turns = as_json("report", spans, "--prices", tmp_path / "prices.toml")["turns"]
    assert [(turn["cost_usd"], turn["window"]) for turn in turns] == [(0.0035, 4000), (0.00015, 128_000)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "names no model"),
        (PRICES.encode("cp1252"), "line 2: not UTF-8"),
        (PRICES.replace("= 2.5", "=\xa02.5").encode(), "(at line 3, column 8): 'input =\\xa02.5'"),
        (PRICES.replace("2.5", "2,5").encode(), "'input = 2,5'"),
        (PRICES.replace("2.5", '"2,500"').encode(), "key 'input' must be a number"),
        (PRICES.replace("output", "outptu").encode(), "unknown key 'outptu'"),
        (PRICES[:18].encode(), "not TOML"),
        (b"a = " + b"[" * 100_000, "nested"),
        (b"#" * (MAX_FILE_BYTES + 1), "at most 5,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_price_file_is_named_with_its_cause(spans, tmp_path, data, message):
    (tmp_path / "prices.toml").write_bytes(data)
    result = cli("report", spans, "--prices", tmp_path / "prices.toml")
    assert result.exit_code == 2
    assert "prices.toml" in result.stderr and message in result.stderr
