"""`otel_tokens.record`, as this release and the earlier one write it."""

import json

import pytest

from otel_tokens.advice.analysis import Analysis
from otel_tokens.model import BlockRecord, ContextDelta, Cost, PrefixChange
from otel_tokens.report.analysis import gates
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.recording import Recording
from otel_tokens.telemetry import record

VERSION_1 = '[1,700,2,["search"],"c1",3,"c0:2",true,false,[[5,"file_reads",900,"cat","id",4,6]],[2],["tools","x",80]]'


def decoded(text):
    return record.decode({"otel_tokens.record": text, "otel_tokens.cost.usd": 1e-9}, 0, 0)


def test_version_1_opens_whole():
    turn, block = decoded(VERSION_1), BlockRecord(5, "file_reads", 900, "cat", "id", -4, 6)  # Perhaps a near copy.
    assert (turn.cost, turn.called) == (Cost(1000, 700, 2), ["search"])
    assert turn.delta == ContextDelta("c1", 3, "c0:2", True, False, [block], [2], PrefixChange("tools", "x", 80))
    assert decoded("[1,null,null,[]]").delta is None


def test_the_current_version_holds_the_same_and_skips_fields_from_a_later_release():
    version, fields = json.loads(record.encode(decoded(VERSION_1)))
    fields["novelty"] = 1
    fields["change"] += ["novelty"] * 20
    assert decoded(json.dumps([version, fields])) == decoded(VERSION_1)


def test_an_unknown_version_is_named():
    with pytest.raises(ValueError, match="version 99; upgrade"):
        decoded("[99,{}]")


@pytest.mark.parametrize("field", ["input_cost", "cached_rate"])
@pytest.mark.parametrize("value", ["", [1], 10**400])
def test_a_damaged_amount_is_named(field, value):
    with pytest.raises(ValueError, match="damaged"):
        decoded(json.dumps([2, {field: value}]))


def test_a_duplicate_in_version_1_may_have_differed_and_so_is_a_bet():
    def turn(number, added):
        text = json.dumps([1, 10**9, None, [], "c", number, "", number == 1, False, added, [], None])
        sent = {"gen_ai.usage.input_tokens": 1000 * number, "otel_tokens.cost.usd": 0.001}
        return record.decode({"otel_tokens.record": text} | sent, number, 0)

    turns = [turn(number, [[number, "file_reads", 1000, "cat", f"id{number}", 1, 0]]) for number in (1, 2)]
    assert [(finding.kind, finding.risk) for finding in Analysis(turns).findings] == [("duplicate", "behavior")]
    summary = Summary(Recording(turns))
    strict, loose = (gates.check(summary, gates.Limits(waste=limit))[0] for limit in (5, 90))
    assert (strict.passed, loose.passed) == (False, True) and "cannot be checked" in strict.message


@pytest.mark.parametrize("field", ['"shared":-1', '"echoes":[[1,2,"many",4]]', '"echoes":[[1,2]]'])
def test_damaged_evidence_is_refused(field):
    with pytest.raises((ValueError, TypeError)):
        decoded(f'[2,{{"conversation":"c",{field}}}]')
