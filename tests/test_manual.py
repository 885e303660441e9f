"""The manual's examples run, and it names what the product has."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from dialwatch.cli import app
from dialwatch.records.dialect import Dialect
from dialwatch.records.policies import policy_from
from dialwatch.settings import Settings, settings_from
from dialwatch.settings.kafka import Topics
from dialwatch.settings.records import Limits

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page, "python")])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(PAGES[name], "python")), names := {})
    assert "model" in names


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page, "toml")])
def test_settings_examples_load(name):
    for block in blocks(PAGES[name], "toml"):
        tables = tomllib.loads(block)
        if "profiles" in tables:
            assert policy_from(tables, Dialect(region="GB")).profiles
        else:
            assert settings_from(tables) != settings_from({})


@each_page
def test_commands_and_flags_exist(page):
    code = "\n".join([*blocks(page, "sh"), *re.findall(r"(?<=`)[^`\n]+(?=`)|(?<=^    ).*", page.read_text(), re.M)])
    for line in re.findall(r"^(?:\.venv/bin/)?dialwatch (.*)", code, re.M):
        command = typer.main.get_command(app)
        words = shlex.split(line, comments=True)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {word for word in words if word.startswith("--") or hasattr(command, "commands")} <= flags, line
    targets = re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split()
    assert set(re.findall(r"(?:^|`)make (\w+)(?=[`\n]| +#)", page.read_text(), re.M)) <= set(targets)


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_setting_and_page_is_listed():
    text = PAGES["settings.md"].read_text() + PAGES["records.md"].read_text()
    names = {*Settings.model_fields, *Limits.model_fields, *(f"topics.{name}" for name in Topics.model_fields)}
    assert {name for name in names if f"`{name}`" not in text} == {"topics"}
    assert [name for name in PAGES if f"(docs/{name})" not in PAGES["README.md"].read_text()] == ["README.md"]
