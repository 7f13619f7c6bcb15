"""Signs a Bedrock request again, so that a budget can cap a body that LiteLLM or the app has signed with botocore."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from otel_tokens.integrations.clients import bedrock_signers

_OF_THE_BODY = frozenset(("content-length", "x-amz-content-sha256"))


def is_signed(headers: Mapping[str, str]) -> bool:
    return _authorization(headers).startswith("AWS4-")


def can_sign_again(headers: Mapping[str, str]) -> bool:
    return bool(_signer(headers)) and _OF_THE_BODY.isdisjoint(_signed_names(headers))


def authorization_for(new: bytes, old: bytes, url: str, headers: Mapping[str, str]) -> str | None:
    """Return the header for a new body, or None unless the same steps give the old body's own signature."""
    if not can_sign_again(headers):
        return None
    signer, signed = _signer(headers), {name: headers[name] for name in _signed_names(headers) if name in headers}

    def sign(content: bytes) -> str:
        request = import_module("botocore.awsrequest").AWSRequest("POST", url, signed, content)
        request.context["timestamp"] = headers.get("x-amz-date", "")
        return str(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))

    start, separator, signature = _authorization(headers).rpartition("Signature=")
    return start + separator + sign(new) if sign(old) == signature else None


def _authorization(headers: Mapping[str, str]) -> str:
    value: str | bytes = headers.get("authorization", "")
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _field(headers: Mapping[str, str], name: str) -> str:
    return _authorization(headers).partition(f"{name}=")[2].partition(",")[0]


def _signed_names(headers: Mapping[str, str]) -> list[str]:
    return _field(headers, "SignedHeaders").split(";")


def _signer(headers: Mapping[str, str]) -> Any:
    key, _, region, *_ = _field(headers, "Credential").split("/") + [""] * 2
    return bedrock_signers.get((key, region))
