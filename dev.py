"""Runs the example, the tests or the linters, after setting up .venv. It needs nothing but Python 3.11 or later.

python3 dev.py example [--base-url URL --model NAME]
python3 dev.py test [pytest arguments]
python3 dev.py lint
python3 dev.py setup
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")
EXAMPLE = ["--editable", ".[openai]"]
EVERYTHING = ["--editable", ".", "--group", "test", "--group", "lint"]


def run(program, *arguments):
    if status := subprocess.run([PROGRAMS / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def set_up(name, packages):
    stamp = HOME / f"{name}.ready"
    if stamp.exists() and stamp.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Installing what the {name} needs in .venv ...", file=sys.stderr, flush=True)
    if not shutil.which("uv", path=PROGRAMS):
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
        run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", HOME, *packages)
    stamp.touch()


def main(task="", *arguments):
    if task not in ("example", "test", "lint", "setup"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("otel-tokens needs Python 3.11 or later.")
    if task == "example":
        set_up("example", EXAMPLE)
        run("otel-tokens", "run", "--", PROGRAMS / "python", "examples/agent.py", *arguments)
        return
    set_up("test suite", EVERYTHING)
    if task == "test":
        run("python", "-m", "pytest", "--quiet", "--numprocesses", "auto", *arguments)
    elif task == "lint":
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy")
        run("lint-imports")


if __name__ == "__main__":
    main(*sys.argv[1:])
