"""Runs tests against other releases, frameworks and Pythons, each in an environment of its own under .cache/compat.

.venv/bin/python tests/compat/run.py [--all | ENVIRONMENT ...]
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache/compat"
SEARCH_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # uv is beside this Python.
OLDEST_PYTHON = (3, 11)

# What pytest runs in each, slowest first. The packages are in environments/NAME.txt, where there is one.
ENVIRONMENTS = {
    "newest": "tests tests/compat/test_moved.py --ignore=tests/test_soak.py",
    "oldest-core": "tests/frameworks/test_openai_agents.py tests/budgets tests/export tests/cli/test_run.py "
    "tests/report tests/routes/test_websockets.py tests/test_content.py --ignore=tests/budgets/test_frameworks.py",
    "oldest": "tests/contract tests/frameworks --ignore=tests/frameworks/test_openai_agents.py "
    "tests/compat/test_moved.py tests/compat/test_bounds.py",
    "neighbours": "tests/compat/test_neighbours.py",
    "install": "tests/compat/test_install.py",
    "clients": "tests/compat/test_clients.py",
    "litellm": "tests/compat/test_litellm.py",
    "agents": "tests/compat/test_agents.py tests/compat/test_pydantic_ai.py tests/compat/test_agent_shapes.py",
    "crewai": "tests/compat/test_crewai.py tests/compat/test_agents.py tests/compat/test_agent_shapes.py -k crew",
    "llama-index": "tests/compat/test_llama_index.py tests/compat/test_agents.py "
    "tests/compat/test_agent_shapes.py -k llama_index",
    "temporal": "tests/compat/test_runtimes.py -k temporal",
}
SLOW = {  # Run only when named, or with --all.
    "frozen": "tests/compat/test_runtimes.py -k frozen",
    "more-agents": "tests/compat/test_claude_agent.py tests/compat/test_refusals.py tests/compat/test_langchain_mcp.py",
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


def passes(name, available):
    version = max(available) if name == "newest" else min(available)
    folder, pins = CACHE / name, Path(__file__).parent / "environments" / f"{name}.txt"
    python, started = folder / "bin/python", time.monotonic()
    packages = ["--group", "test"] if name == "newest" else ["pytest", "hypothesis", "pyyaml"]
    packages += ["--requirement", pins] if pins.exists() else []
    for command in (
        ("uv", "venv", "--clear", "--python", available[version], folder),
        ("uv", "pip", "install", "--python", python, "--editable", ".", *packages),
        (
            python,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "--disable-warnings",
            *(ENVIRONMENTS | SLOW)[name].split(),
        ),
    ):
        if (done := execute(*command)).returncode:
            print(done.stdout)
            break
    outcome = "FAILED" if done.returncode else done.stdout.splitlines()[-1].rpartition(" in ")[0]
    print(f"{name}, Python {version[0]}.{version[1]}: {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    return done.returncode == 0


def main(names):
    if unknown := set(names) - ENVIRONMENTS.keys() - SLOW.keys():
        sys.exit(f"No environment {', '.join(sorted(unknown))}. Choose from {', '.join(ENVIRONMENTS | SLOW)}.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and some tests send it.
    available = pythons("newest" in names)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda name: passes(name, available), names))
    sys.exit(not all(results))


if __name__ == "__main__":
    main([*SLOW, *ENVIRONMENTS] if sys.argv[1:] == ["--all"] else sys.argv[1:] or list(ENVIRONMENTS))
