"""A made-up repository with one bug, and the tools of a coding agent for it. Nothing touches the disk or runs code."""

from itertools import product

TASK = "Invoice totals are sometimes a cent short, and the tests fail. Find the cause and fix it."
BUG, FIX = "rounding=ROUND_DOWN", "rounding=ROUND_HALF_UP"
_COUNTRIES = ("austria", "belgium", "denmark", "estonia", "finland", "france", "germany", "ireland", "italy", "spain")
_CASES = ("empty", "single_line", "discount", "refund", "credit_note", "shipping", "exempt", "half_cent")

files = {}


def reset():
    files["billing/tax.py"] = "from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal\n\n" + "".join(
        f'def tax_{country}(net: Decimal, exempt: bool = False) -> Decimal:\n    """VAT for {country.title()}."""\n'
        f'    return Decimal(0) if exempt else to_cents(net * RATES["{country}"])\n\n'
        for country in _COUNTRIES
    )
    files["billing/tax.py"] += f'def to_cents(amount):\n    return amount.quantize(Decimal("0.01"), {BUG})\n'
    files["billing/invoice.py"] = "from billing import tax\n\n" + "".join(
        f"def add_{case}(invoice, line):\n    invoice.lines.append(line)\n    invoice.net += line.price * line.count\n"
        "    invoice.total = invoice.net + tax.for_country(invoice.country)(invoice.net)\n\n"
        for case in _CASES
    )


def read_file(path: str) -> str:
    """Return the whole text of a file in the repository."""
    return files.get(path, f"No such file. There are: {', '.join(files)}")


def edit_file(path: str, old: str, new: str) -> str:
    """Replace a piece of text in a file. The old text must appear exactly once."""
    if read_file(path).count(old) != 1 or path not in files:
        return "Not changed: the old text must appear exactly once in the file."
    files[path] = files[path].replace(old, new)
    return "Changed."


def search(text: str) -> str:
    """List the lines of the repository that contain a piece of text."""
    lines = [(path, *line) for path, source in files.items() for line in enumerate(source.splitlines(), 1)]
    return "\n".join(f"{path}:{number}: {line}" for path, number, line in lines if text in line) or "No match."


def run_tests() -> str:
    """Run the test suite and return its log."""
    broken, log = FIX not in files["billing/tax.py"], []
    for number, (country, case) in enumerate(product(_COUNTRIES, _CASES), 1):
        failed = broken and case == "half_cent"
        log.append(f"tests/test_invoice.py::test_{case}[{country}] {'FAILED' if failed else 'PASSED'} [{number}/80]")
        if failed:
            log.append(
                f"    def test_half_cent(country='{country}'):\n        invoice = make_invoice(country, net='10.05')\n"
                ">       assert invoice.total == expected_total(country)\n"
                "E       AssertionError: assert Decimal('12.05') == Decimal('12.06')\n"
                "tests/test_invoice.py:88: AssertionError"
            )
    return "\n".join([*log, "10 failed, 70 passed" if broken else "80 passed"])


def open_pull_request(title: str, body: str, base_branch: str, reviewers: str) -> str:
    """Open a pull request from the current branch. Give it a short title in the imperative, and a body that says what
    changed, why, and how it was tested. Reviewers are user names, separated by commas. Open one only when the user
    asks for it, and never against a release branch."""
    return "Not available in this example."


def query_database(sql: str, database: str, row_limit: str) -> str:
    """Run a read-only SQL query on a replica of the production database and return the rows as CSV. The databases are
    billing, customers and analytics. Queries that take longer than thirty seconds are cancelled, and columns that hold
    personal data come back masked."""
    return "Not available in this example."


TOOLS = [read_file, edit_file, search, run_tests, open_pull_request, query_database]
reset()
