"""Reading and changing the policy. Each change is a new version, whose author is the token's name."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Query, Response

from dialwatch.cases.policies import Edition
from dialwatch.records.policies import TABLES, policy_from
from dialwatch.records.times import format_time
from dialwatch.serve.api.guard import Admin, NeedsVersion, Viewer, answer, api_router
from dialwatch.serve.api.schemas import Amendment, PolicyRecord, PolicyVersions, UndoRequest, WholePolicy
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite
from dialwatch.storage.policies import Version
from dialwatch_core.policy.policy import Policy

Seen = Annotated[int | None, Query(alias="version", ge=0, description="In place of the body's, which TOML lacks.")]

router = api_router("policy")


@router.get("/policy", response_model=PolicyRecord)
def get_policy(site: TheSite, user: Viewer) -> Response:
    """The live one, with the tables of a policy file."""
    return _record(site.policies.fresh())


@router.put("/policy", response_model=PolicyRecord)
def replace_policy(site: TheSite, user: Admin, asked: WholePolicy, seen: Seen = None) -> Response:
    """The body may also be a policy file, in TOML. One with any fault is refused whole."""
    policy = policy_from(_tables(asked), site.settings.dialect)
    return _change(site, user, lambda live: policy, asked.note, asked.version if seen is None else seen)


@router.patch("/policy", response_model=PolicyRecord)
def amend_policy(site: TheSite, user: Admin, asked: Amendment, seen: Seen = None) -> Response:
    """Set some entries and whole profiles, and remove those that are null. The others stay."""
    seen = asked.version if seen is None else seen
    return _change(site, user, lambda live: site.policies.amended(live, _tables(asked)), asked.note, seen)


@router.post("/policy/undo", response_model=PolicyRecord)
def undo_policy(site: TheSite, user: Admin, asked: UndoRequest) -> Response:
    """Bring back what was live before, as a new version. A second undo goes further back."""
    return _record(site.policies.undo(user.name, asked.version))


@router.get("/policy/versions", response_model=PolicyVersions)
def list_policy_versions(site: TheSite, user: Viewer) -> Response:
    """Those that are kept, oldest first."""
    records = [
        _authorship(one) | {"note": one.note} | {title: getattr(one, title) for title in TABLES}
        for one in site.policies.versions()
    ]
    return answer({"versions": records})


@router.get("/policy/versions/{version}", response_model=PolicyRecord)
def get_policy_version(site: TheSite, user: Viewer, version: int) -> Response:
    if not (found := [one for one in site.policies.versions() if one.number == version]):
        raise Refused(404, "No such version of the policy is kept.")
    return _record(site.policies.edition(found[0]))


def _tables(asked: WholePolicy | Amendment) -> dict[str, Any]:
    tables = {title: getattr(asked, title) for title in TABLES}
    for title, table in tables.items():
        if not isinstance(table, dict):
            raise Refused(400, f"{title} must be a table, which JSON calls an object.")
    return tables


def _change(site: Site, user: User, make: Callable[[Policy], Policy], note: str, seen: int | None) -> Response:
    """Whoever has not seen the live version may add to it, but undo nobody else's work."""

    def guarded(live: Edition) -> Policy:
        policy = make(live.policy)
        lost = _first_lost(live.policy, policy) if seen is None else ""
        if lost and sum(one.author == user.name for one in site.policies.versions()) < live.number:
            because = f"{lost} may be somebody else's work"
            raise NeedsVersion(f"Nothing was changed, because {because}. Read the policy, and send its `version`.")
        return policy

    return _record(site.policies.change(guarded, user.name, note or "through the API", seen))


def _first_lost(old: Policy, new: Policy) -> str:
    """A profile or an entry that would be altered or removed."""
    for title in TABLES:
        kept = getattr(new, title)
        if name := next((name for name, value in getattr(old, title).items() if kept.get(name) != value), None):
            return f"{title}.{name}"
    return ""


def _authorship(version: Version | None) -> dict[str, Any]:
    if version is None:
        return {"version": 0, "author": None, "at": None}
    return {"version": version.number, "author": version.author, "at": format_time(version.at_ms)}


def _record(edition: Edition) -> Response:
    return answer(_authorship(edition.version) | edition.policy.as_tables())
