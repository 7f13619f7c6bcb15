"""A redis-server of the tests' own, and the calls that they all make."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRICES = {"test-model": {"input": 1, "output": 10}}  # Dollars per million tokens.
PASSWORD = "hunter2-planted"


def words(text):
    return len(text.split())


def prompt(tokens=0):
    return [{"role": "user", "content": "word " * tokens or "hi"}]


def chat(client, tokens=0, **options):
    return client.chat.completions.create(**{"model": "test-model", "messages": prompt(tokens)} | options)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def attribute(span, name):
    return span.attributes.get(f"otel_tokens.budget.{name}")


def holds_nothing(budget):
    return not any(budget.balance().held)


def start_worker(server, *arguments, **variables):
    """Runs worker.py, whose budget comes from OTEL_TOKENS_BUDGET_* alone."""
    budget = {f"OTEL_TOKENS_BUDGET_{name.upper()}": str(value) for name, value in variables.items()}
    environment = os.environ | budget | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "test"}
    command = [sys.executable, "-m", "tests.budgets.worker", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=environment)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, directory, *options):
        self._directory, self._options = directory, options

    @staticmethod
    def is_installed():
        return shutil.which("redis-server") is not None

    def __enter__(self):
        for _ in range(5):  # Another process can take the port first.
            self.port = free_port()
            if self.start():
                self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
                return self
        raise RuntimeError("redis-server did not start")

    def __exit__(self, *_):
        self.stop()

    def start(self):
        log = Path(self._directory, "redis.log")
        log.write_text("")
        options = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self._directory, "--logfile", log]
        options += ["--save", "", "--requirepass", PASSWORD, *self._options]
        self.process = subprocess.Popen(["redis-server", *map(str, options)])
        eventually(lambda: self.process.poll() is not None or "Ready to accept" in log.read_text())
        return self.process.poll() is None

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        import redis

        return redis.Redis.from_url(self.url, decode_responses=True)
