import json
import re
import subprocess

import pytest
import yaml

from tests.stack.servers import CONFIG, HERE, program


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd=CONFIG)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def compose(*files):
    command = program("docker-compose", "docker")
    arguments = [*(["compose"] if command.endswith("docker") else []), *(f"--file={file}" for file in files)]
    return json.loads(output(command, *arguments, "config", "--format=json"))["services"]


def test_promtool_sees_every_alert_fire_and_not_fire():
    output(program("promtool"), "test", "rules", HERE / "rules_test.yaml")
    groups = yaml.safe_load((CONFIG / "rules.yaml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    tests = yaml.safe_load((HERE / "rules_test.yaml").read_text())["tests"]
    seen = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert seen == {(alert, fires) for alert in alerts for fires in (True, False)}


@pytest.mark.parametrize(
    ("overlays", "count"), [([], 5), (["compose.sampling.yaml"], 5), (["compose.balanced.yaml"], 7)]
)
def test_compose_publishes_on_loopback_and_names_files_that_exist(overlays, count):
    services = compose("compose.yaml", *overlays)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    named = [re.findall(r'/config/([^"]+)', json.dumps(service)) for service in services.values()]
    assert len(named) == count and all(named)
    assert all((CONFIG / name).exists() for names in named for name in names)


def test_grafana_is_given_the_dashboard_and_the_services_of_the_compose_file():
    services, grafana = compose("compose.yaml"), CONFIG / "grafana"
    for source in yaml.safe_load((grafana / "datasources/otel-tokens.yaml").read_text())["datasources"]:
        name, port = source["url"].removeprefix("http://").split(":")
        assert int(port) in [each["target"] for each in services[name]["ports"]]
    [provider] = yaml.safe_load((grafana / "dashboards/provider.yaml").read_text())["providers"]
    assert (CONFIG / provider["options"]["path"].removeprefix("/config/") / "otel-tokens.json").is_file()


def test_compose_pins_the_versions_that_are_built_here():
    services = compose("compose.yaml", "compose.balanced.yaml")
    version = {name: service["image"].partition(":")[2] for name, service in services.items()}
    assert all(re.fullmatch(r"v?\d+\.\d+\.\d+", pinned) for pinned in version.values())
    assert version["collector"] == version["collector-1"] == version["collector-2"]
    assert f"collector/otelcol v{version['collector']}\n" in (HERE / "programs/otelcol/go.mod").read_text()
    # Jaeger 2.x is published to Go as v1.(x + 63).
    minor = int(version["jaeger"].split(".")[1])
    assert f"jaegertracing/jaeger v1.{minor + 63}." in (HERE / "programs/jaeger/go.mod").read_text()
