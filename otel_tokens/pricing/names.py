"""The spellings that one model goes by."""

import re

_SNAPSHOT_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
_BEDROCK_PREFIX = re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|openai|amazon|google|xai)\.")
_BEDROCK_VERSION = re.compile(r"(?<=\d)-v\d(?::\w+)*$")


def undated(name: str) -> str:
    return _SNAPSHOT_DATE.sub("", name)


def makers_name(name: str) -> str:
    """Return the name that a model's maker uses, without what clouds and gateways add. A snapshot's date stays."""
    name = name.lower().rpartition("/")[2]
    if name.startswith("ft:"):
        return "ft:" + name.split(":")[1]  # The rest names the customer and the job.
    name = _BEDROCK_PREFIX.sub("", name).removeprefix("databricks-").removesuffix("[1m]")
    if name.startswith("claude"):
        name = _BEDROCK_VERSION.sub("", name).replace(".", "-").replace("@", "-").removesuffix("-default")
    return name.partition(":")[0]
