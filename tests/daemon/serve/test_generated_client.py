"""A real generator makes a client of the OpenAPI description. Its pins clash with ours, so uv installs it apart."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.daemon.serve.conftest import raid
from tests.page.program import TOKENS, Program
from tests.page.visitor import be_patient
from tools.chaos.processes import until
from tools.install import uv

pytestmark = [pytest.mark.kafka, pytest.mark.long]

WITH_THE_GENERATOR = ("run", "--isolated", "--no-project", "--with", "openapi-python-client==0.29.1")


def test_a_generated_client_can_call_every_route_of_the_api(site, serve, tmp_path, monkeypatch):
    be_patient(monkeypatch)
    site.settings["serve"]["tokens"] = TOKENS
    site.start()
    server = serve()
    ops = Program(server.url, "ops")
    far = [call | {"peer": call["peer"].replace("+25261", "+25290")} for call in raid("2002")]
    assert server.post(raid("2001") + far).status_code == 202
    until(lambda: [one["calls"] for one in ops.get("/cases", None).get("cases", ())] == [6, 6], "two cases")
    until(lambda: ops.get(f"/cases/{ops.get('/cases')['cases'][0]['id']}/calls", None).get("calls"), "the worker")

    (tmp_path / "openapi.json").write_text(server.get("/openapi.json").text)
    where = ("--path", tmp_path / "openapi.json", "--output-path", tmp_path / "client", "--meta", "none")
    apart = (*WITH_THE_GENERATOR, "--python", sys.executable)
    uv(*apart, "openapi-python-client", "generate", "--fail-on-warning", *where)
    program = shutil.copy(Path(__file__).with_name("generated.py"), tmp_path)
    uv(*apart, "python", program, server.url, TOKENS["ops"]["token"])
    assert ops.get("/policy")["version"] == 3
