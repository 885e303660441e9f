"""The routes for monitoring. They need no token, and give out nothing about any subscriber."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from dialwatch.serve.context import Context


def probe_routes(context: Context) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)
    disable_created_metrics()

    @router.get("/healthz")
    async def healthz() -> str:
        """200 while the process answers. A restart would not bring Kafka back, so this does not depend on Kafka."""
        return "alive\n"

    @router.get("/readyz", responses={503: {"description": "The gate lets every call through."}})
    async def readyz() -> Response:
        """200 while the gate's blocks are up to date."""
        if not context.metrics.has_blocks:
            return PlainTextResponse("waiting for the blocks\n", 503)
        return PlainTextResponse("ready\n")

    @router.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(context.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router
