"""The ASGI application."""

from fastapi import FastAPI

from rondel.core.server import Server
from rondel.runtime import Runtime


def build(runtime: Runtime, settings: Server) -> FastAPI:
    return FastAPI()
