"""The ASGI application."""

import functools
import operator

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from rondel.common.errors import RondelError
from rondel.server.answers import explain
from rondel.server.api import Api
from rondel.server.auth.login import Authenticate
from rondel.server.console import app as console
from rondel.server.edge import Edge
from rondel.server.fronts import ag_ui, ai_sdk
from rondel.server.mcp import http as mcp
from rondel.server.openai import chat, responses
from rondel.server.routes import (
    approvals,
    callbacks,
    channels,
    control,
    deliveries,
    feedback,
    forks,
    knowledge,
    oauth,
    overview,
    people,
    questions,
    records,
    reminders,
    runs,
    threads,
    triggers,
)
from rondel.service.runtime import Service
from rondel.settings.server import Server

_name_of = operator.attrgetter("name")


@functools.cache
def _router() -> APIRouter:
    """Applications share it, because FastAPI analyses every route again wherever it is included."""
    router = APIRouter(generate_unique_id_function=_name_of)
    for module in (
        runs,
        control,
        forks,
        feedback,
        threads,
        approvals,
        questions,
        callbacks,
        reminders,
        chat,
        responses,
        ai_sdk,
        ag_ui,
        mcp,
        people,
        triggers,
        channels,
        deliveries,
        records,
        knowledge,
        overview,
        oauth,
    ):
        router.include_router(module.router)
    return router


def build(runtime: Service, settings: Server, authenticate: Authenticate | None = None) -> FastAPI:
    """The runtime may be opened later. Until it is, requests get a 503."""
    app = FastAPI(
        title="Rondel",
        version="1",
        # FastAPI's own route for the schema needs no key, and its pages load scripts from a CDN.
        openapi_url=None,
        # Its spans and logs would carry queries and exception messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        generate_unique_id_function=_name_of,
    )
    api = app.state.api = Api(runtime, settings, authenticate)
    for kind in (HTTPException, RequestValidationError, RondelError):
        app.add_exception_handler(kind, explain)
    app.router.routes += _router().routes
    console.install(app, api)
    app.add_middleware(Edge, api=api)
    if settings.cors:
        # Without credentials, so that no other site can use the console's cookie.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors,
            allow_methods=["GET", "POST", "PATCH", "DELETE"],
            allow_headers=["*"],
            expose_headers=[
                "Location",
                "Retry-After",
                "X-Request-Id",
                "X-Rondel-Run",
                "X-Rondel-Ignored",
                "X-Should-Retry",
            ],
        )
    return app
