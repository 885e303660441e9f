"""The model: its versions, its prototypes and roles as pictures, and rollback."""

from typing import NamedTuple

import numpy as np
from fastapi import APIRouter, Request, Response

from dialwatch.cases.versions import MOST_NAMED, verdicts_behind
from dialwatch.kafka.models import Published
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.actions import refusing
from dialwatch.serve.page.site import Admin, Form, Site, TheSite, Viewer, action_id, download, number_in, redirect
from dialwatch.storage.envelope import pack
from dialwatch_core.intruders.traits import TRAIT_OF_CELL, TRAITS
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.explanation import cell_words, describe_codebook
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import spelled_share
from dialwatch_core.patterns import traits as patterns

router = APIRouter(prefix="/model")


@router.get("")
def model_page(request: Request, site: TheSite, user: Viewer, version: str = "") -> Response:
    return _show(request, site, user, version)


def _show(request: Request, site: Site, user: User, version: str, refusal: Refused | None = None) -> Response:
    history = site.table.find("model", "")  # first, so that a rollback that is done has its version
    versions = site.detector.models()
    shown = _chosen(versions, version)
    return site.render(
        request,
        "model.html",
        user,
        refusal.status if refusal else 200,
        refusal=refusal,
        asked=version,
        versions=versions[::-1],
        verdicts=verdicts_behind(versions, site.table.all()),
        most_named=MOST_NAMED,
        shown=shown,
        intruders=of_intruders(shown.model),
        patterns=of_patterns(shown.model),
        prototypes=of_codebook(shown.model),
        roles=of_roles(shown.model),
        history=history,
    )


@router.get("/file")
def model_file(site: TheSite, user: Viewer, version: str = "") -> Response:
    """A model holds no numbers."""
    model = _chosen(site.detector.models(), version).model
    return download(pack("model", model), f"dialwatch-{model.version}.model", "application/octet-stream")


@router.post("")
def roll_back(request: Request, site: TheSite, user: Admin, form: Form) -> Response:
    version = str(int(number_in(form.get("version", ""), "The version")))
    step = int(number_in(form.get("step", ""), "The step"))
    try:
        with refusing():
            history = site.table.find("model", "")
            action = site.casework.act(
                history, "rollback", user.name, step, id=action_id(user, form, version), text=version
            )
    except Refused as refusal:
        return _show(request, site, user, "", refusal)
    site.casework.confirm([action])
    return redirect("/model")


def _chosen(versions: list[Published], version: str) -> Published:
    chosen = [published for published in versions if version in ("", str(published.model.version))]
    if not chosen:
        raise Refused(404, "That version is no longer stored." if version else "No worker has published a model yet.")
    return chosen[-1]


PANELS = 3  # of one portrait: those in which it differs most
MOST_OF_A_CLASS = 8  # of the codebook's prototypes: the busiest


class Panel(NamedTuple):
    """Shares of some values, which sum to 1."""

    words: list[str]
    shares: list[float]
    usual: list[float]

    @property
    def divergences(self) -> np.ndarray:
        shares = np.array(self.shares) + 1e-6
        return shares * np.log(shares / (np.array(self.usual) + 1e-6))

    @property
    def telling(self) -> int:
        """The value that sets it apart most."""
        return int(self.divergences.argmax())


class Portrait(NamedTuple):
    title: str
    fraud: bool
    note: str
    panels: list[Panel]


def _most_telling(panels: list[Panel], weights: list[float] | None = None) -> list[Panel]:
    apart = np.array([panel.divergences.sum() for panel in panels]) * (weights or 1)
    return [panels[i] for i in np.argsort(-apart)[:PANELS]]


def of_intruders(model: Model) -> list[Portrait]:
    """Against the network's honest high-cost calls. The kinds of fraud come first."""
    portraits = []
    for prototype, log_theta in zip(model.intruders, model.chains.log_theta, strict=True):
        panels = [
            Panel(
                [f"of calls {words}" for words in trait.values.values()],
                np.exp(log_theta[index == TRAIT_OF_CELL]).tolist(),
                model.usual.shares[index == TRAIT_OF_CELL].tolist(),
            )
            for index, trait in enumerate(TRAITS)
            if trait.name in prototype.traits
        ]
        portraits.append(Portrait(prototype.name.capitalize(), prototype.fraud, "", _most_telling(panels)))
    return sorted(portraits, key=lambda portrait: not portrait.fraud)


def of_patterns(model: Model) -> list[Portrait]:
    """Against the first honest prototype of the same side, which is the ordinary one. The kinds of fraud come first."""
    ordinary = {pattern.side: pattern for pattern in reversed(model.patterns) if not pattern.fraud}
    portraits: list[Portrait] = []
    for pattern in model.patterns:
        if (usual := ordinary.get(pattern.side, pattern)) is not pattern:
            panels = [
                Panel(
                    [f"of the time, {words}" for words in trait.words],
                    pattern.shares(trait.name).tolist(),
                    usual.shares(trait.name).tolist(),
                )
                for trait in patterns.TRAITS
                if trait.name in pattern.traits
            ]
            title = pattern.name[0].upper() + pattern.name[1:]
            if pattern.fraud and any(portrait.title == title for portrait in portraits):
                title += ", at a gentler pace"
            portraits.append(Portrait(title, pattern.fraud, f"{pattern.side} calls", _most_telling(panels)))
    return sorted(portraits, key=lambda portrait: not portrait.fraud)


def of_codebook(model: Model) -> list[Portrait]:
    """Against the average subscriber."""
    codebook = model.codebook
    if codebook is None:
        return []
    histograms = model.layout.histograms
    drawn = [i for i, histogram in enumerate(histograms) if histogram.kind.rows == 1 and histogram.span != "amounts"]
    described = describe_codebook(model)
    portraits = []
    for label in ("fraud", "normal"):
        for prototype in [prototype for prototype in described if prototype["label"] == label][:MOST_OF_A_CLASS]:
            k = prototype["number"]
            panels = [
                Panel(
                    [cell_words(model, histograms[i], cell) for cell in range(len(histograms[i].kind.cells))],
                    np.exp(codebook.log_theta[k][histograms[i].cells]).tolist(),
                    np.exp(model.population.log_theta[histograms[i].cells]).tolist(),
                )
                for i in drawn
            ]
            weights = np.exp(codebook.log_weights[k][drawn]).tolist()
            note = f"nearest to {prototype['use']:.0%} of recent {label} examples"
            portraits.append(Portrait(f"Prototype {k}", label == "fraud", note, _most_telling(panels, weights)))
    return portraits


def of_roles(model: Model) -> list[Portrait]:
    """Against all subscribers. The commonest come first."""
    roles = model.roles
    if roles is None:
        return []
    attributes = Attributes.of(model.shape)
    portraits = []
    for role, name in roles.names(attributes).items():
        ranked = np.argsort(-roles.divergence[role] * roles.weights[role]).tolist()
        panels = [
            Panel(
                [f"have {phrase}" for phrase in attributes.phrases[j]],
                roles.theta[role, j].tolist(),
                roles.usual[j].tolist(),
            )
            for j in attributes.one_a_topic(ranked)[:PANELS]
        ]
        note = f"{spelled_share(roles.shares[role])} of sampled lines · role {role}"
        portraits.append(Portrait(name.capitalize(), False, note, panels))
    return portraits
