"""The service's routes."""

import time
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tidemill_flows.serving.access import check_access
from tidemill_flows.serving.messages import answer, described, read_body
from tidemill_flows.serving.metrics import Metrics
from tidemill_flows.serving.watching import Watcher

# A small body is answered sooner than another thread could be woken for it. A large one must not hold up the rest.
_SMALL_BODY_BYTES = 16_384


def create_app(watcher: Watcher, token: str | None, most_bytes: int) -> FastAPI:
    app = FastAPI(title="Tidemill", version=version("tidemill"), openapi_url=None)
    follower, metrics = watcher.follower, Metrics(watcher)

    async def predict(request: Request) -> Response:
        started, status = time.perf_counter(), 500
        try:
            check_access(request, token)
            body = await read_body(request, most_bytes)
            # Taken once, so that the whole answer is one version's.
            if (model := follower.model) is None:
                raise HTTPException(503, "No version is live yet.")
            is_small = len(body) <= _SMALL_BODY_BYTES
            content, rows = answer(model, body) if is_small else await run_in_threadpool(answer, model, body)
            metrics.rows(model.version).inc(rows)
            status = 200
            return Response(content, media_type="application/json")
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            metrics.seconds(status).observe(time.perf_counter() - started)

    # A plain route: the model checks the rows, and FastAPI's handling of arguments takes longer than a prediction.
    app.add_route("/predict", predict, ["POST"])

    @app.get("/health")
    async def health() -> Response:
        """200 while a version is being served, even if the store is away and `following` is false."""
        model = follower.model
        state = {
            "status": "ok" if model else "waiting",
            "version": model and model.version,
            "following": watcher.problem is None,
        }
        return JSONResponse(state, 200 if model else 503)

    @app.get("/metrics", response_class=Response)
    async def prometheus(request: Request) -> Response:
        """In Prometheus's text format."""
        check_access(request, token)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> Response:
        check_access(request, token)
        operation = {"summary": "Predict", "operationId": "predict", **described(follower.model)}
        document: dict[str, Any] = dict(app.openapi())
        document["paths"] = {"/predict": {"post": operation}, **document["paths"]}
        if token:
            document["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
            document["security"] = [{"token": []}]
        return JSONResponse(document)

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        check_access(request, token)
        return get_swagger_ui_html(openapi_url="openapi.json", title=app.title)

    return app
