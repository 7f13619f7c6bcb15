"""Calls through the driver with no library around it, to time our own part alone."""

from otel_tokens.calls import driver
from otel_tokens.model import Endpoint

OPENAI = Endpoint("openai", "api.openai.com", 443, "https://api.openai.com/v1/")


class Direct(driver.Adapter):
    def __init__(self, request, answer, endpoint=OPENAI):
        self.request, self.answer, self._endpoint = request, answer, endpoint

    def describe(self, match):
        return self.request

    def endpoint(self, match):
        return self._endpoint

    def send(self, exchange):
        exchange.answered().replied(self.answer)
