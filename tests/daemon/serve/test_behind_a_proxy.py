"""One group, with two servers behind nginx, which speaks TLS and gives each request to the other server.

On one port nginx signs people in itself. On the other they give the page a password.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from dialwatch.cases import commands
from dialwatch.daemon.learner import refresh
from dialwatch.kafka import models
from tests.conftest import needs
from tests.daemon.conftest import Site
from tests.daemon.serve.conftest import Server
from tests.page import visitor as people
from tests.page.visitor import HOSTILE, PASSWORD, RAIDED, RAIDED_EARLIER, Visitor, path_of
from tools.chaos.processes import until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
PROXY = "127.0.0.2"  # from which it connects
CONFIG = """
daemon off; master_process off; pid pid; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    ssl_certificate certificate; ssl_certificate_key key;
    upstream page { server %s; server %s; }
    proxy_bind %s;
    server {
        listen 127.0.0.1:%d ssl; auth_basic staff; auth_basic_user_file staff;
        location / { proxy_pass http://page; proxy_set_header X-Forwarded-User $remote_user; }
    }
    server {
        listen 127.0.0.1:%d ssl;
        location / { proxy_pass http://page; proxy_set_header X-Forwarded-User ""; }
    }
}
"""


def nginx_before(servers, folder, stack):
    """Returns its two addresses."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [listener.getsockname()[1] for listener in (one, other)]
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    subject = ["-subj", "/CN=page", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*certify.split(), *subject], cwd=folder, check=True, capture_output=True)
    (folder / "staff").write_text("".join(f"{name}:{{PLAIN}}{PASSWORD}\n" for name in ("Ana", "eve")))
    upstream = [server.url.removeprefix("http://") for server in servers]
    (folder / "nginx.conf").write_text(CONFIG % (*upstream, PROXY, *ports))
    process = stack.enter_context(subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]))
    stack.callback(process.kill)
    until(lambda: (folder / "pid").exists() or process.poll(), "nginx")
    assert process.poll() is None
    return [f"https://127.0.0.1:{port}" for port in ports]


@pytest.fixture(scope="module")
def team(broker, tmp_path_factory):
    needs(None if NGINX and shutil.which("openssl") else "nginx or openssl is not on PATH")
    folder = tmp_path_factory.mktemp("proxy")
    site = Site(broker, folder)
    (folder / "deck.csv").write_text(people.DECK)
    site.settings |= {"region": "GB", "rates": str(folder / "deck.csv"), "window": "14d", "label_horizon": "1d"}
    page = {"address": "127.0.0.1:0", "https": True, "session_secret": "s" * 32, "proxy": {"addresses": [PROXY]}}
    page["users"] = people.users(ana="admin", ben="analyst")
    site.settings |= {"audits": 0, "open_threshold": 1.0}
    with ExitStack() as stack, pytest.MonkeyPatch.context() as monkeypatch:
        people.be_patient(monkeypatch)
        monkeypatch.setattr(refresh, "NICER_BY", 0)
        monkeypatch.setattr("dialwatch.serve.service.LOADING_SECONDS", 0)  # no topic is there yet
        stack.callback(site.close)
        servers = [Server(site.settings | {"serve": page}) for _ in range(2)]
        for server in servers:
            stack.callback(server.stop)
        signing_in, plain = nginx_before(servers, folder, stack)
        certificate = str(folder / "certificate")
        ana = Visitor(signing_in, None, certificate)
        ana.session.auth = ("Ana", PASSWORD)
        model_at_first = ana.open("/model").text

        calls = people.operators_calls(end_s := int(time.time()))
        firm = {"account": "Bakery", "caller_id": "020 7946 0555"}
        site.send_calls([call | firm if call["subscriber"] in ("2018", "2019") else call for call in calls])
        site.start()
        site.drain()
        on_both(
            ana, "/", lambda page: RAIDED in page.rows and RAIDED_EARLIER in page.rows and "status good" in page.html
        )
        ben = Visitor(plain, "ben", certificate)
        yield SimpleNamespace(site=site, servers=servers, ana=ana, ben=ben, end_s=end_s, model_at_first=model_at_first)


def on_both(visitor, path, holds):
    until(lambda: all(holds(visitor.open(path)) for _ in range(2)), f"both servers' {path}")


def test_before_any_worker_has_run_there_is_no_model(team):
    assert "No worker has published a model yet" in team.model_at_first


def test_only_the_proxy_says_who_somebody_is(team):
    claim = {"X-Forwarded-User": "ana"}
    stranger = Visitor(team.ana.url, None, team.ana.session.verify)
    assert stranger.open("/", headers=claim).status == 401
    assert "eve has no role" in stranger.open("/", headers=claim, auth=("eve", PASSWORD)).html
    for url in (team.ben.url, team.servers[0].url):
        assert Visitor(url, None, stranger.session.verify).open("/", headers=claim).url == f"{url}/sign-in"
    assert "ana wrote a note" in team.ana.note(path_of(HOSTILE), "Seen").text


def test_behind_tls_every_cookie_is_secure_and_no_redirect_leaves_it(team):
    assert [cookie.secure for cookie in team.ben.session.cookies] == [True, True]
    for path in ("/next", "/overview/", "/static"):
        assert team.ben.get(path, allow_redirects=False).headers.get("Location", "/").startswith("/"), path
    direct = Visitor(team.servers[0].url)
    direct.session.cookies.update(team.ben.session.cookies)
    assert not direct.open("/").rows


def test_a_form_acts_once_and_is_guarded_whichever_server_takes_it(team):
    anas, bens = team.ana.open(path_of(RAIDED)), team.ben.open(path_of(RAIDED))
    bens.decide("block", text="Blocking")
    on_both(team.ana, path_of(RAIDED), lambda page: "The gate now refuses" in page.text)
    assert [bens.decide("block", text="Blocking").text.count("wrote a note") for _ in range(2)] == [1, 1]
    assert [anas.decide("normal").status for _ in range(2)] == [409, 409]
    on_both(team.ana, "/lists", lambda page: "1 active block" in page.text)
    team.ana.open("/lists").submit("/lists", verb="unblock")
    on_both(team.ana, path_of(RAIDED), lambda page: "The block is lifted" in page.text)
    team.ana.open(path_of(RAIDED)).decide("undo")
    on_both(team.ana, "/lists", lambda page: "1 active block" in page.text)


def test_lines_are_found_by_account_and_by_caller_id(team):
    for typed in ("baker", "+442079460555"):
        assert re.search("2 lines.* 2018 of account Bakery .*2019 of", team.ana.open("/", params={"q": typed}).text)


def test_an_interrupted_command_shows_on_its_case(team, cli, monkeypatch):
    def interrupted(*given, ask=commands.ask, **details):
        ask(*given, **details)
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "ask", interrupted)
    monkeypatch.setattr("dialwatch.cases.casework.ABANDONED_MS", 0)
    cli("allow", HOSTILE, *team.site.config, status=130)
    on_both(team.ana, path_of(HOSTILE), lambda page: re.search("allowed its habits .* still alert", page.text))


def test_to_allow_an_account_says_that_its_lines_still_alert(team, cli):
    team.site.send_calls([call | {"account": "Mill"} for call in people.raid("2016", 1, team.end_s - 100, seconds=60)])
    said = "The account itself raises no alert. A raid on any line of it still does"
    until(lambda: said in cli("allow", "Mill", "--everything", *team.site.config).out, "the account to be known")
    on_both(team.ana, path_of("Mill", "account"), lambda page: "allowed everything" in page.text)
    assert team.ana.open(path_of("Mill")).status == 404


def test_a_date_includes_its_day_in_a_terminal_as_on_the_page(team, cli):
    day = time.strftime("%Y-%m-%d", time.gmtime(team.end_s - 3 * 86_400))
    report = json.loads(cli("report", "--json", "--since", day, "--until", day, *team.site.config).out)
    assert report["undecided_cost"] >= 12  # the first call of the earlier raid
    assert f"Undecided {report['undecided_cost']:,.2f}" in team.ana.open(f"/overview?first={day}&last={day}").text
    listed = cli("calls", "2019", "--json", "--since", day, "--until", day, *team.site.config).out
    assert [(call["start"][:10], call["line"]) for call in map(json.loads, listed.splitlines())] == [(day, "2019")] * 5


def test_a_rollback_holds_through_an_undo_and_a_restart_and_versions_keep_their_past(team, cli):
    def run(*words):
        return cli(*words, *team.site.config).out

    def history():
        return {one.model.version: (one.cause, one.at_ms, one.lessons) for one in models.history(team.site.cluster)}

    site = team.site
    team.ben.open(path_of(RAIDED_EARLIER)).decide("fraud")
    taught = site.model(1)
    run("label", "2017", "normal")
    assert site.model(taught.labels + 1).basis == "codebook"
    before = history()
    assert f"Version {taught.version}: fraud on {RAIDED_EARLIER}, by ben." in run("model", "list")
    assert f"Version {taught.version} is live again" in run("model", "rollback", taught.version)
    site.workers[-1].stop()
    worker = site.start()
    run("model", "freeze")
    run("model", "resume")
    team.ben.open(path_of(RAIDED_EARLIER)).decide("undo")
    worker.reach("refreshes_total", 1, outcome="done")
    until(lambda: site.model().codebook is None, "a model with neither verdict")
    assert before.items() <= history().items()

    gone_back = [int(re.search(r"Version (\d+)", run("model", "rollback"))[1]) for _ in range(2)]
    assert gone_back[1] < gone_back[0]
