"""Adding the API to an application."""

from fastapi import FastAPI

from dialwatch.serve.api import actions, blocks, cases, policy
from dialwatch.serve.page.site import Site


def add_api(app: FastAPI, site: Site) -> None:
    """With no token in the settings, every route is there and refuses."""
    app.state.site = site
    for part in (cases, actions, blocks, policy):
        app.include_router(part.router)
