"""What describes this process in the telemetry that we send or save."""

import os
import uuid
from functools import lru_cache

from opentelemetry.sdk.resources import OTELResourceDetector, Resource


def resource() -> Resource:
    return _resource_of(os.getpid())


@lru_cache(maxsize=1)
def _resource_of(pid: int) -> Resource:
    try:
        detected = Resource.create()
    except RuntimeError:  # It needs a thread pool, and there is none once the main thread has ended.
        detected = Resource({"service.name": "unknown_service"}).merge(OTELResourceDetector().detect())
    # Workers count from zero, each for itself, so their series must differ. Older SDKs leave this out.
    return Resource({"service.instance.id": str(uuid.uuid4())}).merge(detected)
