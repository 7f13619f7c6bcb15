"""mini-swe-agent. Its agents all inherit one loop."""

from types import ModuleType

from otel_tokens.integrations.frameworks.hooks import framed, run_frame
from otel_tokens.runtime.patching import wrap


def patch(module: ModuleType) -> None:
    wrap(module, "DefaultAgent.run", framed(lambda *_: run_frame("mini-swe-agent")))
