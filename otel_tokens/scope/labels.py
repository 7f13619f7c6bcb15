"""The labels that say whose spend a call or a run is."""

from collections.abc import Mapping
from itertools import islice

from opentelemetry import baggage
from opentelemetry.context import Context

from otel_tokens.runtime.guard import warn_once
from otel_tokens.settings import MAX_NAME_LENGTH, Settings
from otel_tokens.telemetry.record import encodable

MAX_LABELS = 32  # On one run.
_MAX_MERGED = 48  # More would push a call's other attributes past OpenTelemetry's limit of 128.


def as_labels(given: Mapping[str, object]) -> dict[str, str]:
    if len(given) > MAX_LABELS:
        raise ValueError(f"a run takes at most {MAX_LABELS} labels")
    return {encodable(str(key)): encodable(str(value)) for key, value in given.items()}


def merged(outer: Mapping[str, str], inner: Mapping[str, str]) -> Mapping[str, str]:
    """Return both sets of labels, with the inner value where they share a key."""
    if not (outer and inner):
        return inner or outer
    both = {**outer, **inner}
    if len(both) > _MAX_MERGED:
        warn_once(f"nested runs have more than {_MAX_MERGED} labels between them, so the innermost are left out.")
        return dict(islice(both.items(), _MAX_MERGED))
    return both


def with_ambient(labels: Mapping[str, str], settings: Settings, context: Context) -> Mapping[str, str]:
    """Add the labels of the process and those from the baggage, where `labels` lacks their keys."""
    if settings.baggage_labels:
        sent = baggage.get_all(context)
        # The caller chose these values, so their length is not the app's to vouch for.
        named = {key: encodable(str(sent[key])[:MAX_NAME_LENGTH]) for key in settings.baggage_labels if key in sent}
        labels = merged(named, labels)
    return merged(settings.labels, labels) if settings.labels else labels
