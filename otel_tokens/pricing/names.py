"""The spellings that one model goes by."""

import re
from collections import Counter

_SNAPSHOT_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
BEDROCK_PROFILES = ("global", "us-gov", "us", "eu", "apac", "jp", "au", "in", "ca")
_BEDROCK_PREFIX = re.compile(rf"^(?:(?:{'|'.join(BEDROCK_PROFILES)})\.)?(?:(?:anthropic|openai|amazon|google|xai)\.)?")
_BEDROCK_VERSION = re.compile(r"(?<=\d)-v\d(?::\w+)*$")
# What a name can have on top of a listed one and still be that model: dates, revisions, routes and release stages.
_SAME_PRICE = re.compile(
    r"[:@[].*|\.ft-.*|\d{4}-\d\d-\d\d|-\d\d-\d\d(?:\d\d)?\b|\d{3,}|\d+k\b"
    r"|\b(?:v\d+|0|latest|preview|exp|instruct|it|thinking|customtools)\b"
)
_WORD = re.compile(r"[a-z]+|\d+")


def undated(name: str) -> str:
    return _SNAPSHOT_DATE.sub("", name)


def makers_name(name: str) -> str:
    """Return the name that a model's maker uses, without what clouds and gateways add. A snapshot's date stays."""
    name = name.lower().rpartition("/")[2]
    if name.startswith("ft:"):
        return "ft:" + name.split(":")[1]  # The rest names the customer and the job.
    if ".ft-" in name:  # Azure's way.
        return "ft:" + name.partition(".ft-")[0]
    name = _BEDROCK_PREFIX.sub("", name).removeprefix("databricks-").removesuffix("[1m]")
    if name.startswith("claude"):
        name = _BEDROCK_VERSION.sub("", name).replace(".", "-").replace("@", "-").removesuffix("-default")
    return name.partition(":")[0]


def spellings(name: str) -> list[str]:
    """Return the names under which to look for a model, the most exact first."""
    plain = makers_name(name)
    unrouted = name if plain.startswith("ft:") else name.partition(":")[0]  # OpenRouter's ":nitro" and the like.
    return list(dict.fromkeys((name, unrouted, undated(unrouted), plain, undated(plain))))


def adds_nothing(name: str, *known: str) -> bool:
    """Return whether all in `name` that tells models apart is also in the `known` names."""
    allowed: Counter[str] = Counter()
    for each in known:
        allowed |= Counter(_WORD.findall(each))
    return Counter(_WORD.findall(_SAME_PRICE.sub(" ", name))) <= allowed
