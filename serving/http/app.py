"""The HTTP paths, and their documentation page."""

import gc
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from thawline.serving.http.docs_page import DESCRIPTION, STATIC_URL, add_docs_page, is_dry_run
from thawline.serving.http.follower import Follower
from thawline.serving.http.guard import Guard, overloaded, problem
from thawline.serving.http.lane import OverloadedError
from thawline.serving.http.messages import Answer, Audience, Counts, Post, Predict, Recommend, Similar, Together
from thawline.serving.http.metrics import Metrics
from thawline.serving.http.protocol import KEEP_ALIVE_TIMEOUT_SECONDS, MAX_HEADER_BYTES, TimeLimitedProtocol
from thawline.serving.http.service import Service
from thawline.serving.live.database import DiskFullError
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError


def run_server(follower: Follower, token: str | None, listener: socket.socket, seconds_to_stop: int) -> None:
    app = create_app(follower, token)
    config = uvicorn.Config(
        app,
        http=TimeLimitedProtocol,
        ws="none",
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=seconds_to_stop,
        log_level="warning",
        access_log=False,
    )
    gc.freeze()  # or each full collection would go through every imported library, while requests wait
    uvicorn.Server(config).run([listener])


def create_app(follower: Follower, token: str | None) -> FastAPI:
    @asynccontextmanager
    async def following(app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=follower.follow, daemon=True).start()
        service.recorder.start()
        yield
        follower.stop()
        service.recorder.stop()

    # The offline variant serves its documentation page's scripts itself.
    app: FastAPI = FastAPIOffline(
        title=f"Thawline: {follower.project}",
        description=DESCRIPTION,
        lifespan=following,
        docs_url=None,
        redoc_url=None,
        static_url=STATIC_URL,
    )
    add_docs_page(app)
    metrics = Metrics(follower)
    service = Service(follower, metrics)
    dry_run_service = service.copy_as_dry_run()
    app.add_middleware(Guard, token=token, on_answer=metrics.count_answer)
    app.exception_handler(UserError)(lambda request, error: problem(422, str(error)))
    app.exception_handler(DiskFullError)(lambda request, error: problem(507, str(error)))
    app.exception_handler(ServerError)(lambda request, error: problem(503, str(error), {"Retry-After": "1"}))
    app.exception_handler(OverloadedError)(_overloaded)
    app.exception_handler(RequestValidationError)(_invalid)

    def select_service(request: Request) -> Service:
        return dry_run_service if is_dry_run(request) else service

    def route[Handler: Callable[..., Awaitable[object]]](
        path: str, example: dict[str, object], gives: type[BaseModel] = Answer
    ) -> Callable[[Handler], Handler]:
        """The guard checks the token. This only tells the documentation page of it, and fills in a working body."""
        extra = {"requestBody": {"content": {"application/json": {"example": example}}}}
        return app.post(path, response_model=gives, openapi_extra=extra, dependencies=[bearer] if token else [])

    bearer = Depends(HTTPBearer(auto_error=False))
    # The page needs no token, so it shows no user's ID, and no item's if there is a token.
    item = "an-item" if token else follower.model().fitted.encoded.encoder.vocabulary.items[0]

    @route("/recommend", {"users": ["someone-new"], "k": 10})
    async def recommend(question: Recommend, request: Request) -> Response:
        """The best k items for each user, known or new."""
        return await select_service(request).recommend(question)

    @route("/predict", {"pairs": [{"user": "someone-new", "item": item}]})
    async def predict(question: Predict, request: Request) -> Response:
        """A rating, or a ranking score, for each pair."""
        return await select_service(request).answer(question, lambda model: model.predict(**question.arguments()))

    @route("/similar", {"item": item, "k": 10})
    async def similar(question: Similar, request: Request) -> Response:
        """The k items nearest to an item."""
        return await select_service(request).similar(question)

    @route("/together", {"basket": [item], "k": 10})
    async def together(question: Together, request: Request) -> Response:
        """One list that completes a basket."""
        return await select_service(request).together(question)

    @route("/audience", {"item": item, "k": 10})
    async def audience(question: Audience, request: Request) -> Response:
        """The k users most likely to want an item, even one with no clicks."""
        return await select_service(request).audience(question)

    @route("/events", {"events": [{"user": "someone-new", "item": item}]}, gives=Counts)
    async def events(post: Post, request: Request) -> Counts:
        """Stores events, new items and new users. The next answer uses them, and the next night learns them."""
        return await select_service(request).post(post)

    @app.get("/health")
    async def health() -> dict[str, object]:
        model = follower.model()
        return {"status": "behind" if follower.is_behind else "ok", "version": model.version, "model": model.model}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _overloaded(request: Request, error: OverloadedError) -> Response:
    return overloaded()


def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Names the field, and does not echo the input."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return problem(422, "body: it is not valid JSON.")
    place = [str(part) for part in first["loc"][1:3] if isinstance(part, int) or part == first["loc"][1]]
    return problem(422, f"{'.'.join(place)[:100] or 'body'}: {first['msg']}.")
