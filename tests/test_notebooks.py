"""What a notebook shows for a run and for its report."""

import pickle
from html.parser import HTMLParser

import otel_tokens
from tests.test_scope import sent


def tags(markup):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(markup)
    return found


def test_a_run_shows_its_page_and_its_report_shows_as_printed(server, captured):
    with otel_tokens.run('"><script>') as run:
        assert [tag for tag, _ in tags(run._repr_html_())] == ["p"]
        sent(server.url)
    _, (tag, frame) = tags(run._repr_html_())
    assert tag == "iframe" and "1 call" in frame["srcdoc"] and "script" not in dict(tags(frame["srcdoc"]))
    assert "1 call" in repr(run)
    report = run.report()
    assert [tag for tag, _ in tags(report._repr_html_())] == ["pre"]
    assert type(copy := pickle.loads(pickle.dumps(report))) is str and copy == report
