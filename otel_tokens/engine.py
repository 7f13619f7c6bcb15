"""The parts that one `instrument()` sets up, which calls and runs work with."""

from typing import Any

from otel_tokens.context.tracker import Tracker
from otel_tokens.pricing import Prices
from otel_tokens.settings import Settings
from otel_tokens.telemetry.emitter import Emitter


class Engine:
    def __init__(
        self, settings: Settings, tracer_provider: Any = None, meter_provider: Any = None, logger_provider: Any = None
    ) -> None:
        self.settings = settings
        self.prices = Prices(settings.prices)
        self.tracker = Tracker(settings.tokenizer, settings.tool_categories)
        self.emitter = Emitter(tracer_provider, meter_provider, logger_provider, settings.capture_content)


active: Engine | None = None
