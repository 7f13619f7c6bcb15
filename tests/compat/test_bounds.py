import re
import tomllib
from itertools import chain
from pathlib import Path

HERE = Path(__file__).parent


def test_every_declared_lower_bound_is_a_release_that_is_tested():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    declared = chain(project["dependencies"], *project["optional-dependencies"].values())
    pinned = {line for path in HERE.glob("environments/oldest*.txt") for line in path.read_text().splitlines()}
    assert {re.sub(">=([^,]+).*", r"==\1", requirement) for requirement in declared} <= pinned
