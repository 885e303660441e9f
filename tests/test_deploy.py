"""deploy/, as far as it can be checked with no container engine."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from dialwatch.cli import app
from dialwatch.settings import load_settings
from tools import dashboards

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"


def parse(words):
    """Raises unless `dialwatch` takes these words."""
    typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])


def test_the_dashboards_are_generated_and_described():
    for name, text in dashboards.dashboards().items():
        assert (dashboards.FOLDER / name).read_text() == text, "run make dashboards"
        board = json.loads(text)
        assert [variable["name"] for variable in board["templating"]["list"]] == ["datasource", "job", "instance"]
        assert all(panel["description"] and panel["fieldConfig"]["defaults"]["unit"] for panel in board["panels"])


def test_the_dashboards_keep_to_grafanas_ranges_and_to_our_own_targets():
    boards = [json.loads(text) for text in dashboards.dashboards().values()]
    (colours,) = [p["options"]["color"] for board in boards for p in board["panels"] if p["type"] == "heatmap"]
    assert 2 <= colours["steps"] <= 128
    assert 0.1 <= colours["exponent"] <= 2
    assert colours["fill"]
    for board in boards:  # a job may hold other programs too, which have `up` and `process_*` series of their own
        instances = board["templating"]["list"][2]
        assert "dialwatch_" in instances["query"]
        assert "allValue" not in instances


@pytest.mark.parametrize("words", ["check config prometheus.yml", "check rules rules.yml", "test rules rules.test.yml"])
def test_promtool_passes(prometheus, words):
    ran = subprocess.run(["promtool", *words.split()], cwd=DEPLOY / "prometheus", capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_each_alert_has_a_rule_test_and_a_runbook_entry():
    rules = yaml.safe_load((DEPLOY / "prometheus" / "rules.yml").read_text())["groups"][0]["rules"]
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules if "alert" in rule}
    tested = re.findall(r'alertname="(\w+)"', (DEPLOY / "prometheus" / "rules.test.yml").read_text())
    assert list(dict.fromkeys(tested)) == list(alerts)
    assert re.findall(r"^## (\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.M) == list(alerts)
    assert all(link == f"docs/runbook.md#{name.lower()}" for name, link in alerts.items())


def test_the_compose_stack_fits_the_product(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    for service in (services["worker"], services["serve"], services["traffic"]):
        parse(service["command"])
        for name, value in service["environment"].items():
            monkeypatch.setenv(name, value)
        assert services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].endswith(f"//{load_settings().brokers}")
    for service in services.values():
        assert all((DEPLOY / volume.split(":")[0]).is_dir() for volume in service.get("volumes", []))
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_the_manifests_fit_the_product(tmp_path):
    documents = {d["kind"]: d for d in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    (path := tmp_path / "dialwatch.toml").write_text(documents["ConfigMap"]["data"]["dialwatch.toml"])
    pod = documents["Deployment"]["spec"]["template"]["spec"]
    parse(pod["containers"][0]["args"])
    assert load_settings(path).http == f"0.0.0.0:{pod['containers'][0]['ports'][0]['containerPort']}"
    assert str(load_settings(path).processes) == pod["containers"][0]["resources"]["requests"]["cpu"]
    assert f"\nUSER {pod['securityContext']['runAsUser']}\n" in (DEPLOY / "Dockerfile").read_text()


def test_the_manifest_of_serve_listens_where_its_service_points(monkeypatch):
    deployment, service = yaml.safe_load_all((DEPLOY / "kubernetes-serve.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    parse(container["args"])
    monkeypatch.setenv(*container["env"][-1].values())
    assert load_settings().serve.address == f"0.0.0.0:{service['spec']['ports'][0]['port']}"
    assert service["spec"]["selector"] == deployment["spec"]["template"]["metadata"]["labels"]


@pytest.mark.parametrize(("unit", "command"), [("dialwatch", "run"), ("dialwatch-serve", "serve")])
def test_each_unit_starts_its_command(unit, command):
    words = shlex.split(re.search(r"ExecStart=(.*)", (DEPLOY / f"{unit}.service").read_text())[1])
    parse(words[1:])
    assert words[1] == command
