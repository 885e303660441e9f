"""A small operator's calls, and somebody who uses the page with no browser."""

import html
import re
from html.parser import HTMLParser

import argon2
import requests

from dialwatch.cases.links import case_id

PASSWORD = "correct horse battery"
DECK = "prefix,name,rate\n44,United Kingdom,0.01\n33,France,0.02\n252,Somalia,0.60\n224,Guinea,0.50\n"
DAYS = 6
RAIDED = "2001"  # twelve calls of 20 minutes to Somalia, in the last hours
RAIDED_EARLIER = "2002"  # six, three days before the end, so its incident has closed itself
HOSTILE = '=1+1<img src=x onerror="alert(1)">\u202e'  # three
RING = ("2010", "2011", "2012", "2013")
RING_RANGE = "+22462123"


def be_patient(monkeypatch):
    """Have the page wait for every answer, however busy the machine is."""
    monkeypatch.setattr("dialwatch.cases.casework.CONFIRMING_SECONDS", 50)
    for wait in ("WRITING", "QUESTION", "ORDER", "OUT_OF_TOUCH"):
        monkeypatch.setattr(f"dialwatch.cases.group.{wait}_SECONDS", 50)
    monkeypatch.setattr("dialwatch.kafka.requests.SILENT_MS", 60_000)


def users(**roles):
    cheap = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
    return {name: {"role": role, "password_hash": cheap.hash(PASSWORD)} for name, role in roles.items()}


def raid(line, count, first_s, peer="+2526123450{:02}", seconds=1200):
    call = {"subscriber": line, "duration": seconds, "direction": "out"}
    return [call | {"start": first_s + 240 * i, "peer": peer.format(i), "id": f"{first_s}-{i}"} for i in range(count)]


def operators_calls(end_s):
    """In order of end. Each line makes five calls of two minutes a day, to one number at home."""
    calls = [
        {"subscriber": line, "start": end_s - 200 - 7 * n - 17_280 * i, "duration": 120, "direction": "out"}
        | {"peer": f"+4420794600{n:02}", "id": f"{n}-{i}"}
        for n, line in enumerate([HOSTILE, *map(str, range(2001, 2020))])
        for i in range(5 * DAYS)
    ]
    calls += raid(RAIDED, 12, end_s - 3 * 3600)
    calls += raid(RAIDED_EARLIER, 6, end_s - 3 * 86_400, "+2526155550{:02}")
    calls += raid(HOSTILE, 3, end_s - 5 * 3600, "+2526177770{:02}")
    for n, line in enumerate(RING):
        calls += raid(line, 2, end_s - 9 * 3600 + 900 * n, f"{RING_RANGE}00{n}{{}}", 1500)
    return sorted(calls, key=lambda call: call["start"] + call["duration"])


def path_of(name, kind="line"):
    return f"/cases/{case_id(kind, name)}"


class _Forms(HTMLParser):
    """The fields that each form would send, by its id or else its action."""

    def __init__(self):
        super().__init__()
        self.forms = {}

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self.fields = [("action", attributes.get("action"))]
            self.forms[attributes.get("id") or attributes.get("action")] = self.fields
        elif tag == "select":
            self.select = attributes["name"]
            self.is_first = True
        elif tag == "option" and (self.is_first or "selected" in attributes):
            self.fields.append((self.select, attributes["value"]))
            self.is_first = False
        elif tag == "textarea":
            self.forms[attributes["form"]].append((attributes["name"], ""))
        elif tag == "input" and (attributes.get("type") != "checkbox" or "checked" in attributes):
            self.fields.append((attributes["name"], attributes.get("value", "")))


class Page:
    def __init__(self, visitor, answer):
        self.visitor = visitor
        self.status = answer.status_code
        self.url = answer.url
        self.html = answer.text
        main = re.sub(r"(?s)<dialog.*</dialog>|<div id=.lost.*?</div>", "", answer.text.partition("</header>")[2])
        self.text = " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())

    @property
    def rows(self):
        """The names in the queue, in order."""
        names = re.findall(r"data-row [^>]*>(.*?)</a>", self.html)
        return [html.unescape(re.sub(r"<[^>]+>", "", name)) for name in names]

    def link(self, text):
        """The address of the first link with that text."""
        return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{re.escape(text)}<', self.html)[1])

    def follow(self, text):
        return self.visitor.open(self.link(text))

    def submit(self, form, **fields):
        parser = _Forms()
        parser.feed(self.html)
        (_, action), *given = parser.forms[form]
        return self.visitor.post(action, [(name, value) for name, value in given if name not in fields], **fields)

    def decide(self, verb, **fields):
        return self.submit("decide", verb=verb, **fields)

    def confirm(self, verb):
        return self.submit("decide", sure=verb)


class Visitor:
    def __init__(self, url, name=None, certificate=True):
        self.url = url
        self.session = requests.Session()
        self.session.verify = certificate
        self.session.trust_env = False
        if name:
            assert self.sign_in(name, PASSWORD).status == 200

    def sign_in(self, name, password):
        return self.open("/sign-in").submit("/sign-in", name=name, password=password)

    def get(self, path, **options):
        return self.session.get(self.url + path, timeout=60, **options)

    def open(self, path, **options):
        return Page(self, self.get(path, **options))

    def post(self, path, pairs=(), **fields):
        return Page(self, self.session.post(self.url + path, [*pairs, *fields.items()], timeout=60))

    def note(self, path, text):
        return self.open(path).decide("note", text=text)
