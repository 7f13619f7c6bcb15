"""Runs tests against other releases, frameworks and Pythons, each in an environment of its own under .cache/compat.

.venv/bin/python tests/compat/run.py [--all] [ENVIRONMENT ...]

Without --all, an environment runs only the tests that depend most on what is different in it.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache/compat"
SEARCH_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # uv is beside this Python.
OLDEST_PYTHON = (3, 11)
LATER_PYTHONS = {"uncounted": (3, 12)}
QUIETLY = ("-q", "-p", "no:cacheprovider", "--disable-warnings")


class Tests(NamedTuple):
    """pytest's arguments, with paths from tests/."""

    always: str = ""  # Without these, the environment runs only when it is named, or with --all.
    thorough: str = ""  # What --all runs instead.


AGENTS = "compat/test_agents.py compat/test_agent_shapes.py compat/test_left_streams.py"
CORE = "frameworks/test_openai_agents.py routes/test_websockets.py test_content.py test_metrics.py export"
# Slowest first. The packages are in environments/NAME.txt, where there is one.
ENVIRONMENTS = {
    "newest": Tests(
        "contract/test_contract.py host services/test_processes.py services/test_queues.py test_scope.py "
        "test_runs.py budgets/test_scope.py compat/test_moved.py",
        ". compat/test_moved.py",
    ),
    "oldest-core": Tests(
        f"{CORE} budgets/test_redis.py report/test_report.py report/test_files.py report/test_groups.py "
        "compat/test_agents.py::test_a_budget_for_each_run_covers_the_sub_agent_and_ends_the_run",
        f"{CORE} budgets cli/test_run.py report --ignore=tests/budgets/test_frameworks.py",
    ),
    "oldest": Tests(
        "contract frameworks compat/test_moved.py compat/test_bounds.py --ignore=tests/frameworks/test_openai_agents.py"
    ),
    "neighbours": Tests("compat/test_neighbours.py -k 'first and not client'", "compat/test_neighbours.py"),
    "agents": Tests(f"compat/test_pydantic_ai.py {AGENTS}"),
    "install": Tests("compat/test_install.py -k 'not protobuf'", "compat/test_install.py"),
    "crewai": Tests(f"compat/test_crewai.py {AGENTS} -k crew"),
    "litellm": Tests("compat/test_litellm.py"),
    "llama-index": Tests(f"compat/test_llama_index.py {AGENTS} -k llama_index"),
    "clients": Tests("compat/test_clients.py"),
    "more-libraries": Tests(
        "compat/test_more_clients.py compat/test_more_web.py clients/test_by_arguments.py clients/test_unread.py"
    ),
    "eventlet": Tests("services/test_eventlet.py"),
    "temporal": Tests("compat/test_runtimes.py -k temporal"),
    "frozen": Tests(thorough="compat/test_runtimes.py -k frozen"),
    "more-agents": Tests(
        thorough="compat/test_claude_agent.py compat/test_claude_agent_limits.py compat/test_refusals.py "
        "compat/test_langchain_mcp.py"
    ),
    "uncounted": Tests(thorough="compat/test_uncounted_libraries.py"),
    "oldest-clients": Tests(
        thorough="clients contract/test_contract.py "
        "-k 'clients or httpx- or requests or aiohttp or urllib3 or converse or invoke_ or groq or ollama'"
    ),
}


def execute(*command):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": SEARCH_PATH}, **output)


def pythons(wants_newest):
    """The usable interpreters, by version: those on the path, pyenv's, and conda-forge's newest."""
    forge = CACHE / "python"
    if wants_newest and not forge.exists():
        command = ("micromamba", "create", "--yes", "--prefix", forge, "--channel", "conda-forge", "python")
        if not shutil.which("micromamba") or execute(*command).returncode:
            print("micromamba is missing or failed, so the newest Python is the newest on this machine.")
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    on_path = (shutil.which(f"python3.{minor}") for minor in range(OLDEST_PYTHON[1], 30))
    found = {sys.version_info[:2]: sys.executable}
    for path in (*filter(None, on_path), *pyenv.glob("versions/3.1[1-9]*/bin/python"), *forge.glob("bin/python")):
        asked = execute(path, "-c", "import sys; print(*sys.version_info[:2])")
        if asked.returncode == 0:
            found.setdefault(tuple(map(int, asked.stdout.split())), path)
    if OLDEST_PYTHON not in found:
        print("Python {}.{} is not on this machine, so the oldest Python is {}.{}.".format(*OLDEST_PYTHON, *min(found)))
    return found


def arguments(tests, is_thorough):
    words = shlex.split((tests.thorough if is_thorough else "") or tests.always or tests.thorough)
    options = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    return [*(Path("tests", path) for path in words[:options]), *words[options:]]


def _oldest_for(name, available):
    """Tests of a package that needs a later Python than any here are skipped."""
    return min((version for version in available if version >= LATER_PYTHONS.get(name, ())), default=min(available))


def passes(name, available, is_thorough):
    version = max(available) if name == "newest" else _oldest_for(name, available)
    folder, pins = CACHE / name, Path(__file__).parent / "environments" / f"{name}.txt"
    python, started = folder / "bin/python", time.monotonic()
    packages = ["--group", "test"] if name == "newest" else ["pytest", "hypothesis", "pyyaml"]
    packages += ["--requirement", pins] if pins.exists() else []
    for command in (
        ("uv", "venv", "--clear", "--python", available[version], folder),
        ("uv", "pip", "install", "--python", python, "--editable", ".", *packages),
        (python, "-m", "pytest", *QUIETLY, *arguments(ENVIRONMENTS[name], is_thorough)),
    ):
        if (done := execute(*command)).returncode:
            print(done.stdout)
            break
    outcome = "FAILED" if done.returncode else done.stdout.splitlines()[-1].rpartition(" in ")[0]
    print(f"{name}, Python {version[0]}.{version[1]}: {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--all", action="store_true", help="run the slow tests and environments too")
    parser.add_argument("names", nargs="*", metavar="ENVIRONMENT", help=", ".join(ENVIRONMENTS))
    options = parser.parse_args()
    names = options.names or [name for name, tests in ENVIRONMENTS.items() if tests.always or options.all]
    if unknown := set(names) - ENVIRONMENTS.keys():
        sys.exit(f"No environment {', '.join(sorted(unknown))}. Choose from {', '.join(ENVIRONMENTS)}.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and some tests send it.
    available = pythons("newest" in names)
    with ThreadPoolExecutor(os.cpu_count() + 1) as pool:  # One is usually waiting for a download.
        results = list(pool.map(lambda name: passes(name, available, options.all), names))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
