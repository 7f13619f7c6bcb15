"""Finds all that the three sources say of a model: the user's prices, genai-prices' list and our table."""

from collections.abc import Mapping
from typing import NamedTuple

from otel_tokens.model import Endpoint
from otel_tokens.pricing import catalog, names, sellers, table
from otel_tokens.pricing.custom import match
from otel_tokens.pricing.keys import Entry


class KnownModel(NamedTuple):
    name: str
    region: str
    own: Entry  # The user's.
    listing: catalog.Listing | None
    bundled: Entry  # From our table.
    is_free: bool = False
    doubt: str = ""  # Why the price may be another model's.

    @property
    def is_priced(self) -> bool:
        return bool(self.listing or "input" in self.bundled or self.is_free)


def look_up(custom: Mapping[str, Entry], endpoint: Endpoint, model: str, requested: str) -> KnownModel:
    """`model` is the one that answered, and `requested` the name that the app gave."""
    model, requested = model.lower(), requested.lower()
    seller = _seller(endpoint, model)[0]
    own = match(custom, (model, requested), {seller} if seller else set(sellers.MAKERS))
    if "same_as" in own:
        return _find(endpoint, own["same_as"])._replace(own=own)
    if seller == "aws" and names.undated(names.makers_name(model)) in requested:
        model, requested = requested, model  # The price depends on the inference profile, which replies leave out.
    found = _find(endpoint, model, requested)
    if not found.is_priced and requested not in ("", model) and (asked := _find(endpoint, requested)).is_priced:
        if sellers.names_no_model(model) or names.adds_nothing(names.makers_name(model), requested):
            found = asked
        elif not asked.is_free:
            found = asked._replace(doubt=f"the model that answered a request for {requested[:80]!r}")
    return found._replace(own=own)


def _seller(endpoint: Endpoint, name: str) -> tuple[str, str]:
    seller, name_there = sellers.seller_of(endpoint, name)
    at_url = catalog.seller_at(endpoint, seller or endpoint.provider)
    return (at_url, name) if at_url else (seller, name_there)


def _find(endpoint: Endpoint, given: str, requested: str = "") -> KnownModel:
    seller, name = _seller(endpoint, given)
    region = sellers.region_of(endpoint, seller, name if sellers.profile_of(name) else requested or name)
    spellings = sellers.bedrock_spellings(name, region) if seller == "aws" else names.spellings(name)
    listing = catalog.find(seller, spellings)
    if listing:
        candidates, spellings = {listing.seller}, [listing.name]
    else:
        candidates = {seller} if seller or sellers.is_open_weights(name) else {"", *sellers.MAKERS}
    bundled = table.look_up(candidates, spellings)
    if "same_as" in bundled and not listing:
        return _find(endpoint, bundled["same_as"])
    is_free = not listing and sellers.runs_locally(endpoint, given)
    if seller == "openrouter" and name.endswith(":free"):
        listing, is_free = None, True
    return KnownModel(name, region, {}, listing, bundled, is_free)
