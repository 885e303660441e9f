"""The model: its versions, its prototypes and roles as pictures, and rollback."""

from fastapi import APIRouter, Request, Response

from dialwatch.kafka.models import Published
from dialwatch.serve.page import portraits
from dialwatch.serve.page.access import Refused
from dialwatch.serve.page.site import Admin, Form, TheSite, Viewer, download, number_in, redirect
from dialwatch.storage.envelope import pack

router = APIRouter(prefix="/model")


@router.get("")
def model_page(request: Request, site: TheSite, user: Viewer, version: str = "") -> Response:
    versions = site.detector.models()
    shown = _chosen(versions, version)
    return site.render(
        request,
        "model.html",
        user,
        versions=versions[::-1],
        shown=shown,
        intruders=portraits.of_intruders(shown.model),
        patterns=portraits.of_patterns(shown.model),
        prototypes=portraits.of_codebook(shown.model),
        roles=portraits.of_roles(shown.model),
        history=site.table.find("model", ""),
    )


@router.get("/file")
def model_file(site: TheSite, user: Viewer, version: str = "") -> Response:
    """A model holds no numbers."""
    model = _chosen(site.detector.models(), version).model
    return download(pack("model", model), f"dialwatch-{model.version}.model", "application/octet-stream")


@router.post("")
def roll_back(site: TheSite, user: Admin, form: Form) -> Response:
    version = int(number_in(form.get("version", ""), "The version"))
    site.casework.confirm([site.casework.act(site.table.find("model", ""), "rollback", user.name, text=str(version))])
    return redirect("/model")


def _chosen(versions: list[Published], version: str) -> Published:
    chosen = [published for published in versions if version in ("", str(published.model.version))]
    if not chosen:
        raise Refused(404, "That version is no longer stored." if version else "No worker has published a model yet.")
    return chosen[-1]
