"""What otel-tokens costs a process at its start and its end: python benchmarks/startup.py

Each figure is a median over fresh processes. Start-up is CPU time beyond the same program without otel-tokens.
"""

import compileall
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(find_spec("otel_tokens").origin).parent
ROUNDS = 15
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
INSTRUMENT = "import otel_tokens; otel_tokens.instrument()"
ONE_RUN = "\nwith otel_tokens.run('job'): pass"


def cpu_of_process(*arguments, **variables):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], env=CLEAN | variables, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return statistics.median(once() for _ in range(ROUNDS))


def cpu_of_code(code, after="", **variables):
    program = f"{after}\nimport time; start = time.process_time()\n{code}\nprint(time.process_time() - start)"
    command = [sys.executable, "-c", program]
    return statistics.median(float(subprocess.check_output(command, env=CLEAN | variables)) for _ in range(ROUNDS))


def exit_delay(protocol, hangs):
    """Wall time from the program's last line to its end, with an endpoint that refuses or never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if hangs:
            held.listen(100)
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        variables = CLEAN | {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        command = [sys.executable, "-c", f"{INSTRUMENT}{ONE_RUN}\nimport time; print(time.time())"]

        def once():
            last_line = float(subprocess.run(command, env=variables, check=True, capture_output=True).stdout)
            return time.time() - last_line

        return statistics.median(once() for _ in range(3))


def show(label, seconds):
    print(f"{label:<64}{seconds * 1000:>9.2f} ms", flush=True)


def main():
    compileall.compile_dir(PACKAGE, quiet=1)  # As an installer does.
    show("import and instrument()", cpu_of_code(INSTRUMENT))
    show("the same with openai already imported, so it is patched too", cpu_of_code(INSTRUMENT, after="import openai"))
    for client in ("urllib.request", "httpx"):
        show(f"the same with only {client} imported", cpu_of_code(INSTRUMENT, after=f"import {client}"))
        hooks = "import otel_tokens.bootstrap.watch"
        show(f"the hooks of `otel-tokens run` on {client}", cpu_of_code(hooks, after=f"import {client}"))
    idle = cpu_of_process("-c", "pass", PYTHONPATH=str(PACKAGE / "bootstrap")) - cpu_of_process("-c", "pass")
    show("a process under `otel-tokens run` that calls no model", idle)
    show("otel-tokens --help, the whole process", cpu_of_process("-m", "otel_tokens", "--help"))
    show("otel-tokens run -- true, the whole process", cpu_of_process("-m", "otel_tokens", "run", "--", "true"))
    with tempfile.TemporaryDirectory() as folder:
        for count in (200, 2000):
            runs = f"for _ in range({count}):" + ONE_RUN.replace("\n", "\n    ")
            seconds = cpu_of_code(runs, after=INSTRUMENT + ONE_RUN, OTEL_TOKENS_SAVE=f"{folder}/run.jsonl")
            show(f"a run span, saved to a file; each of {count}", seconds / count)
    for protocol in ("grpc", "http/protobuf"):
        for hangs in (False, True):
            show(f"exit, {protocol}, endpoint {'silent' if hangs else 'refusing'} (wall)", exit_delay(protocol, hangs))


if __name__ == "__main__":
    main()
