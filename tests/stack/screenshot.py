"""Takes docs/images/jaeger.png: `python -m tests.stack.screenshot`, after tests/stack/setup.sh.

Needs playwright, chromium and jaeger-all-in-one (conda-forge has it) on PATH. Jaeger built from its Go module has no
UI, so this takes the pages that jaeger-all-in-one serves and has Jaeger v2 serve them.
"""

import json
import re
import tempfile
import time
from pathlib import Path
from urllib.request import urlretrieve

from playwright.sync_api import sync_playwright

from tests.stack.launch import fixer_model, run
from tests.stack.servers import CONFIG, Collector, Jaeger, Server, eventually, free_address, program
from tests.support.model_server import ModelServer

LISTENERS = (
    *("query.http-server.", "query.grpc-server.", "admin.http.", "http-server."),
    *("collector.grpc-server.", "collector.http-server."),
    *("processor.jaeger-binary.server-", "processor.jaeger-compact.server-", "processor.zipkin-compact.server-"),
)
BUDGET = {"OTEL_TOKENS_BUDGET_USD": 0.08, "OTEL_TOKENS_BUDGET_NAME": "per-task", "OTEL_TOKENS_BUDGET_SCOPE": "run"}


def save_ui(folder):
    addresses = [free_address() for _ in LISTENERS]
    flags = [f"--{listener}host-port={address}" for listener, address in zip(LISTENERS, addresses, strict=True)]
    with Server(folder, [program("jaeger-all-in-one"), *flags], addresses[:1], JAEGER_DISABLED="true"):
        urlretrieve(f"http://{addresses[0]}/", folder / "index.html")
        for name in set(re.findall(r'static/[^"]+', (folder / "index.html").read_text())):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            urlretrieve(f"http://{addresses[0]}/{name}", folder / name)


def photograph(url, picture):
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=program("chromium"), args=[only_loopback]).new_page(
            viewport={"width": 1400, "height": 1400}
        )
        page.goto(url)
        page.locator(".span-name").first.click()
        page.locator(".AccordianKeyValues--header").first.click()
        page.get_by_text("otel_tokens.run.breakdown").evaluate("cell => cell.scrollIntoView()")
        page.evaluate("scrollTo(0, 0)")
        page.add_style_tag(content=".anticon { visibility: hidden }")  # Their font is on a third party's site.
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        last = page.locator(".span-row").last.bounding_box()
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1400, "height": last["y"] + last["height"]})


def main(folder):
    save_ui(folder)
    overlay = folder / "ui.yaml"
    overlay.write_text(json.dumps({"extensions": {"jaeger_query": {"ui": {"assets_path": str(folder)}}}}))
    with (
        ModelServer() as model,
        Jaeger(folder, f"--config={overlay}") as jaeger,
        Collector(folder, jaeger) as collector,
    ):
        model.respond = lambda body: time.sleep(0.6) or fixer_model(body)
        run("agent", model, collector, "billing-bot", **BUDGET)
        (trace,) = eventually(lambda: jaeger.search("billing-bot", operation="invoke_agent fixer"))
        photograph(f"http://{jaeger.address}/trace/{trace[0]['traceID']}", CONFIG.parent / "docs/images/jaeger.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
