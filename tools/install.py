"""Build a virtual environment: at the pinned versions, or at the lowest that pyproject.toml allows.

It runs before anything is installed, so it imports only the standard library. uv does the installing, since it is
several times quicker than pip and can resolve to lowest versions. It is given pip's index and certificates.
"""

import argparse
import ast
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
LOWEST = ROOT / "build" / "lowest"

# What the tests in tests/lowest.txt import, besides the product's own dependencies.
TEST_TOOLS = ("aiosmtpd", "greenlet", "openpyxl", "pandas", "psutil", "pytest", "scikit-learn", "standardwebhooks")
UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
    "default-timeout": "UV_HTTP_TIMEOUT",
}


def versions_in(requirements: list[str], operator: str) -> dict[str, str]:
    """Each package's version, under its normalised name. Every requirement must have the operator."""
    versions = {}
    for requirement in requirements:
        found = re.fullmatch(rf"([\w.-]+)(?:\[.*\])?{operator}([^\s,]+)(?:,<\S+)?", requirement)
        if found is None:
            sys.exit(f"{requirement} must be written as NAME{operator}VERSION")
        versions[re.sub(r"[_.]", "-", found[1].lower())] = found[2]
    return versions


def pins_in(path: Path) -> dict[str, str]:
    return versions_in([line for line in path.read_text().splitlines() if line and not line.startswith("#")], "==")


def floors() -> dict[str, str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [requirement for extra in project["optional-dependencies"].values() for requirement in extra]
    return versions_in(extras + project["dependencies"], ">=")


def untested_floors(floors: dict[str, str], chosen: dict[str, str]) -> list[str]:
    """The floors that name another version than the lowest which can be installed."""

    def plain(version: str) -> str:
        return re.sub(r"(\.0)+$", "", version)

    return [f"{name}>={chosen[name]}" for name, floor in floors.items() if plain(floor) != plain(chosen[name])]


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    if status := subprocess.run(command, cwd=ROOT, env=env).returncode:
        sys.exit(status)


def uv(*words: str | Path) -> None:
    listed = subprocess.check_output([VENV / "bin" / "pip", "config", "list"], text=True)
    settings = {}
    for line in sorted(listed.splitlines(), key=lambda line: line.startswith(":env:")):  # variables beat files
        name, _, value = line.partition("=")
        if variable := UV_VARIABLES.get(name.rpartition(".")[2]):
            settings[variable] = ast.literal_eval(value)
    run(VENV / "bin" / "uv", "--quiet", *words, env=settings | os.environ)


def install_pinned() -> None:
    requirements = ROOT / "requirements-dev.txt"
    run(sys.executable, "-m", "venv", VENV)
    run(VENV / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check", f"uv=={pins_in(requirements)['uv']}")
    uv("pip", "install", "--python", VENV, "-r", requirements, "-e", ".")


def install_lowest() -> None:
    """What the dependencies need in turn stays at its pin where it can, so a new release elsewhere changes little."""
    pins = pins_in(ROOT / "requirements-dev.txt")
    wanted = floors()
    uv("venv", "--clear", "--python", VENV / "bin" / "python", LOWEST)
    tools = LOWEST / "tools.in"
    tools.write_text("".join(f"{name}=={pins[name]}\n" for name in TEST_TOOLS))
    chosen = LOWEST / "requirements.txt"  # uv prefers the versions that it finds in its output file
    chosen.write_text("".join(f"{name}=={version}\n" for name, version in pins.items() if name not in wanted))
    lowest = ("--resolution", "lowest-direct", "--all-extras", "--only-binary", ":all:", "--no-annotate")
    uv("pip", "compile", "--python", LOWEST, *lowest, "--output-file", chosen, "pyproject.toml", tools)
    if raised := untested_floors(wanted, pins_in(chosen)):
        sys.exit(f"Some floors in pyproject.toml cannot be installed together. Raise them to: {', '.join(raised)}")
    uv("pip", "install", "--python", LOWEST, "-r", chosen, "-e", ".")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.install", description=__doc__)
    parser.add_argument("--lowest", action="store_true", help="build build/lowest, with the uv in .venv")
    if parser.parse_args().lowest:
        install_lowest()
    else:
        install_pinned()
