"""The openai SDK, and every server that it can be pointed at."""

import os
from functools import lru_cache
from types import ModuleType

from otel_tokens.calls import routes
from otel_tokens.formats.batch_requests import UPLOAD
from otel_tokens.formats.openai_transcriptions import AUDIO_SECONDS
from otel_tokens.integrations.sdks.audio_uploads import seconds_in
from otel_tokens.integrations.sdks.stainless import StainlessRequest, patch_clients
from otel_tokens.model import Json

_CLOUD_CLIENTS = {"Azure": "azure.ai.openai", "Bedrock": "aws.bedrock"}


def patch(module: ModuleType) -> None:
    patch_clients(module, _Request)


class _Request(StainlessRequest):
    api = routes.OPENAI

    def provider(self) -> str:
        return _provider(self.client.__class__)

    def with_uploads(self, body: Json) -> Json:
        files = self.options.files
        if "/images/" in self.options.url:
            # Uploads are never read, so each counts as an image that has not been seen before.
            return body | {"images": [{"file_id": os.urandom(8).hex()} for _ in files]}
        if self.options.url.endswith("/files") and body.get("purpose") == "batch":
            file = dict(files).get("file")
            return {UPLOAD: file[1] if isinstance(file, tuple) else file}
        if self.options.url.endswith(("/transcriptions", "/translations")):
            return body | {AUDIO_SECONDS: sum(seconds_in(upload) for name, upload in files if name == "file")}
        return body


@lru_cache
def _provider(client_type: type) -> str:
    lineage = " ".join(base.__name__ for base in client_type.__mro__)
    return next((name for key, name in _CLOUD_CLIENTS.items() if key in lineage), "openai")
