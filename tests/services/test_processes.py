"""One budget stays one budget in child processes, without a store."""

import gc
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.export.apps import Apps, saved_spans
from tests.test_scope import sent

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
FORK, SPAWN = map(multiprocessing.get_context, ("fork", "spawn"))


def sent_under(budget, url):
    with budget:
        return sent(url)


@pytest.mark.parametrize("pool", [lambda: FORK.Pool(2, maxtasksperchild=1), lambda: ProcessPoolExecutor(1, SPAWN)])
def test_a_pool_and_its_parent_share_a_blocks_budget(server, ask, pool):
    with pool() as workers:
        with otel_tokens.budget(calls=3) as budget:
            ask()
            assert sorted(workers.map(sent, [server.url] * 3)) == [False, True, True]
            assert not ask() and budget.used.calls == 3
        assert list(workers.map(sent, [server.url])) == [True]


@pytest.mark.parametrize("context", [FORK, SPAWN])
def test_a_child_shares_the_budget_of_the_process(server, context):
    with capture(budget_calls=1):
        child = context.Process(target=sent, args=(server.url,))
        child.start()
        child.join()
        assert (child.exitcode, sent(server.url), len(server.bills)) == (0, False, 1)


def test_a_budget_that_only_a_forked_child_enters_is_shared(server, captured):
    budget = otel_tokens.budget(calls=1)
    if (child := os.fork()) == 0:
        os._exit(sent_under(budget, server.url))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert not sent_under(budget, server.url)
    assert sent_under(pickle.loads(pickle.dumps(budget)), server.url)  # For another machine, which lacks the file.


def test_a_budget_that_is_a_jobs_argument_is_shared(server, captured):
    with FORK.Pool(1) as pool:
        jobs = [(otel_tokens.budget(calls=1), server.url)] * 2
        assert pool.starmap(sent_under, jobs, chunksize=1) == [True, False]


def test_a_job_has_the_run_and_its_labels_and_no_file_is_left(tmp_path, server):
    source = """
        import multiprocessing, openai, otel_tokens
        otel_tokens.instrument(save="run.jsonl")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            with otel_tokens.run("batch", labels={"tenant": "north"}) as run, otel_tokens.budget(usd=1):
                pool.apply(ask)
                print(run.id, len(os.listdir("temporary")))
    """
    (temporary := tmp_path / "temporary").mkdir()
    run_id, folders = Apps(tmp_path, server).run(source, env={"TMPDIR": str(temporary)}).stdout.split()
    call, run = saved_spans(tmp_path / "run.jsonl")
    attributes = {each["key"]: each["value"].get("stringValue") for each in call["attributes"]}
    assert (attributes["otel_tokens.run.id"], attributes["otel_tokens.run.label.tenant"]) == (run_id, "north")
    assert call["parentSpanId"] == run["spanId"]
    assert (folders, list(temporary.iterdir())) == ("1", [])


def tenant(key="acme"):
    return otel_tokens.budget(calls=2, name="tenant", key=key, per="day")


def sent_by_a_child(function):
    if (child := os.fork()) == 0:
        try:
            os._exit(function())
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("spent", [0, 1])
def test_forked_workers_share_the_keyed_budgets_that_each_opens(server, captured, spent):
    for _ in range(spent):
        sent_under(tenant(), server.url)
    gc.collect()  # No object stands for the tenant's ledger.
    outcomes = [sent_by_a_child(lambda: sent_under(tenant(), server.url)) for _ in range(3)]
    assert outcomes == [1, 1 - spent, 0]
    assert (tenant().used.calls, tenant("other").used.calls) == (2, 0)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can change its user")
@pytest.mark.parametrize("spent", [0, 1])
def test_a_worker_that_changes_its_user_keeps_the_store(tmp_path, server, spent):
    source = f"""
        import otel_tokens
        tenant = lambda: otel_tokens.budget(calls=9, key="acme")
        with tenant() if {spent} else otel_tokens.budget(calls=1):
            ask()
        if (child := os.fork()) == 0:
            os.setuid(65534)
            with tenant() as budget:
                ask()
            print(budget.used.calls, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert Apps(tmp_path, server).run(source).stdout == f"{spent + 1}\n"


def test_the_folder_of_a_killed_process_is_removed_by_a_later_one(tmp_path, server):
    source = """
        import otel_tokens
        with otel_tokens.budget(calls=1):
            if os.fork() == 0:
                os._exit(0)
        os.wait()
        print(flush=True)
        if sys.stdin.readline():
            os._exit(0)
    """
    (temporary := tmp_path / "temporary").mkdir()
    apps, env = Apps(tmp_path, server), {"TMPDIR": str(temporary)}
    with apps.start(source, env=env) as alive:
        alive.stdout.readline()
        in_use = set(temporary.iterdir())
        apps.run(source, env=env, stdin="die\n")
        assert len(list(temporary.iterdir())) == 2
        for path in temporary.rglob("*"):
            os.utime(path, (0, 0))
        apps.run(source, env=env)
        assert set(temporary.iterdir()) == in_use
