"""Nobody sees a subscriber without signing in, and nobody acts for somebody else."""

import io
import re
import time

import argon2
import pytest

from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.serve.page import access, actions, case, lists, model, overview, queue
from dialwatch.serve.page.access import Guesses
from dialwatch.settings import settings_from
from tests.page.visitor import PASSWORD, RAIDED, path_of, users

SECRET = "s" * 32
ROUTES = [route for part in (actions, case, lists, model, overview, queue) for route in part.router.routes]


def path_for(route):
    return route.path.replace("/cases/{name}", path_of(RAIDED))


def token_of(visitor):
    return re.search(r'name="token" value="([^"]+)"', visitor.open("/sign-in").html)[1]


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{min(route.methods)} {route.path}")
def test_every_route_needs_a_user(served, route):
    visitor = served.visitor()
    form = {"token": token_of(visitor), "verb": "fraud", "step": 0}
    answer = visitor.session.request(min(route.methods), served.url + path_for(route), data=form, allow_redirects=False)
    assert (answer.status_code, answer.text) == (303, "")
    assert answer.headers["Location"].startswith("/sign-in")


@pytest.mark.parametrize("route", [route for route in ROUTES if "POST" in route.methods], ids=lambda route: route.path)
def test_a_post_needs_the_role_and_this_sessions_token(served, route):
    form = {"verb": "fraud", "step": 0, "version": 1}
    viewer = served.visitor("vera")
    assert "needs the role" in viewer.post(path_for(route), token=token_of(viewer), **form).text
    admin = served.visitor("adam")
    for token in ("", token_of(viewer)):
        assert admin.post(path_for(route), token=token, **form).status == 403
    admin.session.headers["Sec-Fetch-Site"] = "same-site"  # another port of this host
    assert admin.post(path_for(route), token=token_of(admin), **form).status == 403
    assert not any(case.actions for case in served.review.table.all())


def test_only_an_admin_rolls_back(served):
    analyst = served.visitor("ana")
    assert analyst.post("/model", token=token_of(analyst), version=1).status == 403


def test_signing_in_leads_back_to_the_page_but_never_to_another_site(served):
    visitor = served.visitor()
    asked = visitor.open(path_of(RAIDED))
    assert RAIDED not in asked.text
    assert asked.submit("/sign-in", name=" Ana ", password=PASSWORD).url == served.url + path_of(RAIDED)
    for to in ("//other.invalid", "/\\other.invalid", "http://other.invalid", "/\t/other.invalid"):
        form = {"token": token_of(visitor), "name": "ana", "password": PASSWORD, "to": to}
        assert visitor.session.post(served.url + "/sign-in", form, allow_redirects=False).headers["Location"] == "/"
    assert visitor.open("/").submit("/sign-out").url.endswith("/sign-in")
    assert visitor.open("/").url.endswith("/sign-in")


def test_a_second_tab_signs_in_and_out_as_well(served):
    visitor = served.visitor()
    first, second, third = (visitor.open("/overview") for _ in range(3))
    pages = [tab.submit("/sign-in", name="ana", password=PASSWORD) for tab in (first, second)]
    assert [(page.status, page.url) for page in pages] == [(200, f"{served.url}/overview")] * 2
    again = third.submit("/sign-in", name="ben", password=PASSWORD)
    assert "once more" in again.html
    tabs = [again.submit("/sign-in", name="ben", password=PASSWORD), visitor.open("/")]
    assert [tab.submit("/sign-out").url for tab in tabs] == [f"{served.url}/sign-in"] * 2


def test_the_link_signs_in_and_no_other_does(served):
    visitor = served.visitor()
    assert visitor.open("/sign-in?link=guess").status == 401
    assert RAIDED in visitor.open(served.link.removeprefix(served.url)).rows


def test_guessing_is_slowed_alike_for_known_and_unknown_names(start):
    served = start()
    visitor = served.visitor()
    for name in ("ana", "nobody"):
        answers = [visitor.sign_in(name, "wrong") for _ in range(6)]
        assert [answer.status for answer in answers] == [401] * 5 + [429]
    assert visitor.sign_in("ana", PASSWORD).status == 429
    assert visitor.sign_in("ben", PASSWORD).status == 200


def test_a_strangers_guesses_keep_no_known_browser_waiting(start, monkeypatch):
    monkeypatch.setattr(access, "FREE_FOR_AN_ADDRESS", 6)
    served = start()
    ana = served.visitor("ana")
    ana.open("/").submit("/sign-out")
    stranger = served.visitor("ben")  # whose browser is known, but not as ana's
    for name in ["ana"] * 5 + ["nobody"]:
        assert stranger.sign_in(name, "wrong").status == 401
    assert stranger.sign_in("vera", PASSWORD).status == stranger.sign_in("ana", PASSWORD).status == 429
    assert ana.sign_in("ana", PASSWORD).status == 200
    assert [ana.sign_in("ana", "wrong").status for _ in range(6)] == [401] * 5 + [429]


def test_visitors_behind_a_proxy_are_counted_apart(start, monkeypatch):
    monkeypatch.setattr(access, "FREE_FOR_AN_ADDRESS", 2)
    served = start()

    def status(forwarded, name, password):
        visitor = served.visitor()
        visitor.session.headers["X-Forwarded-For"] = forwarded
        return visitor.sign_in(name, password).status

    assert [status(f"192.0.2.{n}, 198.51.100.9:{n}", str(n), "wrong") for n in range(3)] == [401, 401, 429]
    assert status("192.0.2.1", "ana", PASSWORD) == 200


def test_a_crowd_of_strangers_is_turned_away_uncounted(start, monkeypatch):
    monkeypatch.setattr(access, "MOST_WAITING", 0)
    visitor = start().visitor()
    assert all("at once" in visitor.sign_in("ana", PASSWORD).html for _ in range(6))


def test_signing_out_ends_a_copy_of_the_session_and_no_other(start):
    served = start()
    ana, elsewhere, copy = served.visitor("ana"), served.visitor("ana"), served.visitor()
    copy.session.cookies.update(ana.session.cookies)
    assert copy.open("/").rows
    ana.open("/").submit("/sign-out")
    assert not copy.open("/").rows
    assert elsewhere.open("/").rows
    table = served.review.table
    assert not table.too_old(now_ms())
    table.apply(table.too_old(now_ms() + 1000 * access.SESSION_SECONDS + 1))
    assert not table.signed_out


def test_a_cookie_that_is_set_through_tls_is_secure_with_no_setting(served):
    for scheme in ("http", "https"):
        cookie = served.visitor().get("/sign-in", headers={"X-Forwarded-Proto": scheme}).headers["Set-Cookie"]
        assert ("secure" in cookie.split("; ")) == (scheme == "https")


def test_the_wait_doubles_and_a_flood_of_names_clears_nobody(monkeypatch):
    monkeypatch.setattr(access, "MOST_REMEMBERED", 10)
    now = [0.0]
    counter = Guesses(2, lambda: now[0])
    assert [counter.try_once("ana") for _ in range(3)] == [0, 0, 30]
    now[0] += 30
    assert [counter.try_once("ana") for _ in range(2)] == [0, 60]
    assert not any(counter.try_once(str(name)) for name in range(100))
    assert counter.try_once("ana") == 60
    now[0] += 3600
    assert [counter.try_once("ana") for _ in range(2)] == [0, 0]


def test_a_session_holds_on_every_server_until_it_expires_or_the_password_changes(start, monkeypatch):
    same = users(ana="analyst")
    visitor = start(session_secret=SECRET, users=same).visitor("ana")
    others = [start(session_secret=SECRET, users=given).url for given in (users(ana="analyst"), same)]
    for url, is_signed_in in zip(others, (False, True), strict=True):
        visitor.url = url
        assert bool(visitor.open("/").rows) == is_signed_in
    later = time.time() + access.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not visitor.open("/").rows


def test_only_the_proxys_header_names_a_user(start):
    people = {"Ana@example.org": {"role": "analyst"}}
    trusted = start(users=people, proxy={"addresses": ["127.0.0.0/8"], "header": "X-User"}).visitor()
    assert not trusted.open("/").rows
    assert trusted.open("/", headers={"X-User": "eve@example.org"}).status == 403
    trusted.session.headers["X-User"] = "ana@Example.org"
    assert "ana@example.org wrote a note" in trusted.note(path_of(RAIDED), "Seen").text

    elsewhere = start(proxy={"addresses": ["192.0.2.1"], "header": "X-User", "role": "viewer"}).visitor()
    assert not elsewhere.open("/", headers={"X-User": "ana", "X-Forwarded-For": "192.0.2.1"}).rows


def test_the_cookie_and_the_headers_are_strict(start):
    answer = start(https=True).visitor().get("/sign-in")
    assert {"httponly", "samesite=lax", "secure"} <= set(answer.headers["Set-Cookie"].lower().split("; "))
    assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
    assert answer.headers["Cache-Control"] == "no-store"


def test_a_large_form_is_refused(served):
    assert served.visitor().post("/sign-in", name="x" * 300_000).status == 413


def test_a_password_in_the_settings_is_refused_and_not_repeated():
    with pytest.raises(UserError, match="dialwatch password") as refusal:
        settings_from({"serve": {"users": {"ana": {"role": "admin", "password_hash": PASSWORD}}}})
    assert PASSWORD not in str(refusal.value)


def test_the_password_command_prints_a_hash(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(PASSWORD + "\nshort\n"))
    assert argon2.PasswordHasher().verify(cli("password").out.strip(), PASSWORD)
    assert "at least 10" in cli("password", status=2).err
