"""The web application. Each group of routes brings its own guard, so that one kind of caller opens only its own."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from dialwatch.serve.calls import Courier
from dialwatch.serve.context import Context
from dialwatch.serve.probes import probe_routes
from dialwatch.serve.switch import Failure, switch_routes


def bare_app() -> FastAPI:
    """With no route but its description, where each operation has the name of its function."""
    # FastAPI's pages of documentation load their scripts from a CDN, so only /openapi.json is served.
    app = FastAPI(
        title="dialwatch",
        version=version("dialwatch"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # which would name this server's own scheme and host, and not a proxy's
        separate_input_output_schemas=False,  # two with one title defeat openapi-python-client
        generate_unique_id_function=lambda route: route.name,
    )

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail.lower()}, error.status_code, error.headers)

    return app


def make_app(context: Context, courier: Courier) -> FastAPI:
    app = bare_app()
    app.include_router(switch_routes(context, courier))
    app.include_router(probe_routes(context))

    @app.exception_handler(Failure)
    async def failed(request: Request, failure: Failure) -> JSONResponse:
        context.metrics.failed.labels(failure.reason).inc()
        return failure.response()

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        complaints = (f"{problem['loc'][-1]}: {problem['msg'].lower()}" for problem in error.errors())
        return await failed(request, Failure("invalid", "; ".join(complaints)))

    return app
