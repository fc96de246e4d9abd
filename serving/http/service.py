"""What a server does with a valid message. Questions take turns in one lane, and posts in another."""

import asyncio
import copy
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Self

import polars as pl
from fastapi import Response
from fastapi.responses import JSONResponse

from thawline.serving.http.follower import Follower
from thawline.serving.http.guard import problem
from thawline.serving.http.lane import Lane
from thawline.serving.http.messages import (
    MOST_CELLS,
    Audience,
    Counts,
    ListQuestion,
    Post,
    Question,
    Recommend,
    Similar,
    Together,
)
from thawline.serving.http.metrics import Metrics
from thawline.serving.http.recorder import Recorder, Served
from thawline.serving.live.journal import Entry
from thawline.serving.live.posts import read_post
from thawline.serving.model import LoadedModel
from thawline.serving.rows import are_clean_ids, normalize_ids
from thawline.serving.rules.settings import Rules
from thawline.warehouse.errors import UserError

MOST_CELLS_TO_SHARE_A_CALL = 300  # users times k
MOST_EXPLAINED = 20  # users, or items for `similar`
_ROWS = {"items", "knowledge", "events", "among", "exclude"}

type Records = list[dict[str, Any]]


class Service:
    def __init__(self, follower: Follower, metrics: Metrics) -> None:
        self.follower, self.metrics, self.recorder = follower, metrics, Recorder(follower, metrics)
        self._questions, self._posts = Lane(), Lane()
        self.is_dry_run = False

    def copy_as_dry_run(self) -> Self:
        """Return a service with the same queues and the same responses, which stores and counts nothing."""
        service = copy.copy(self)
        service.is_dry_run = True
        return service

    async def answer(self, question: Question, ask: Callable[[LoadedModel], pl.DataFrame]) -> Response:
        def alone(_: list[Question]) -> list[Response]:
            model = self.follower.newest(question.alias)
            return [self._response(question, model, ask(model).to_dicts())]

        return await self._in_turn(question, alone)

    async def recommend(self, question: Recommend) -> Response:
        """Small questions that differ only in their users' IDs share one call to the model."""
        users = [str(user) if isinstance(user, int) else user for user in question.users]
        placed = self._within_limits(question, len(users))
        if len(users) > MOST_EXPLAINED and (placed.explain if question.explain is None else question.explain):
            raise UserError(f"users: at most {MOST_EXPLAINED} with explain.")
        is_small = len(users) * (question.k or placed.k) <= MOST_CELLS_TO_SHARE_A_CALL
        if is_small and question.model_fields_set.isdisjoint(_ROWS) and are_clean_ids(users):
            question.users = list(dict.fromkeys(users))
            group = question.model_dump_json(exclude={"users"}, exclude_unset=True)
            return await self._in_turn(question, self._recommend_together, group)
        return await self.answer(question, lambda model: model.recommend(**question.arguments()))

    async def similar(self, question: Similar) -> Response:
        item_count = len(question.item) if isinstance(question.item, list) else 1
        placed = self._within_limits(question, item_count, 100 * 1_000)
        if item_count > MOST_EXPLAINED and (placed.explain if question.explain is None else question.explain):
            raise UserError(f"item: at most {MOST_EXPLAINED} with explain; got {item_count}.")
        return await self.answer(question, lambda model: model.similar(**question.arguments()))

    async def together(self, question: Together) -> Response:
        self._within_limits(question, 1)
        return await self.answer(question, lambda model: model.together(**question.arguments()))

    async def audience(self, question: Audience) -> Response:
        if isinstance(question.item, list) and len(question.item) * (question.k or 1) > MOST_CELLS:
            raise UserError(f"item: at most {MOST_CELLS:,} items times k.")
        return await self.answer(question, lambda model: model.audience(**question.arguments()))

    async def post(self, post: Post) -> Counts:
        counts: Counts = await self._posts.run(self._store_together, post, group=("posts", self.is_dry_run))
        return counts

    async def _in_turn(
        self, question: Question, work: Callable[..., list[Response]], group: str | None = None
    ) -> Response:
        # Loading takes seconds, which no other question should wait for.
        if question.alias and not self.follower.has(question.alias):
            try:
                await asyncio.to_thread(self.follower.model, question.alias)
            except UserError as error:
                return problem(404, f"alias: {error}")
        response: Response = await self._questions.run(work, question, (group, self.is_dry_run) if group else None)
        return response

    def _within_limits(self, question: ListQuestion, askers: int, most: int = MOST_CELLS) -> Rules:
        """Returns the placement's rules. An earlier page costs as much as the one that is asked for."""
        is_loaded = question.alias and self.follower.has(question.alias)
        placed = self.follower.model(question.alias if is_loaded else None).fitted.policy.rules(question.placement)
        offset = placed.offset if question.offset is None else question.offset
        if askers * ((question.k or placed.k) + offset) > most:
            raise UserError(f"users: at most {most:,} lists times k, counting earlier pages.")
        return placed

    def _recommend_together(self, questions: list[Recommend]) -> list[Response]:
        first, users = questions[0], list({str(user): None for question in questions for user in question.users})
        model, lists = self.follower.newest(first.alias), defaultdict[object, Records](list)
        rules = model.rules(**{name: value for name, value in first.arguments().items() if name != "users"})
        for row in model.recommend_as_records(users, rules):
            lists[row["user"]].append(row)
        return [self._response(each, model, [row for user in each.users for row in lists[user]]) for each in questions]

    def _response(self, question: Question, model: LoadedModel, results: Records) -> Response:
        """It names the version that made the rows or, if several did, the champion."""
        for first in (row for row in results if row.get("rank") == 1 and not self.is_dry_run):
            self.metrics.routes.labels(first["route"], first["version"]).inc()
        author = (
            self.follower.with_version({row.get("version") for row in results}) or model if model.aliases else model
        )
        answer: dict[str, Any] = {"version": author.version, "model": author.model}
        if isinstance(question, ListQuestion):
            request_id = answer["request_id"] = secrets.token_hex(12)
            results, user = [row | {"request_id": request_id} for row in results], getattr(question, "user", None)
            named = None if user is None else normalize_ids(model.schema, "user", [str(user)])[0]
            if not self.is_dry_run:
                self.recorder.add(
                    Served(time.time_ns() // 1_000, model.fitted.policy, question.placement, named, results)
                )
        return JSONResponse(answer | {"results": results})

    def _store_together(self, posts: list[Post]) -> list[Counts | UserError]:
        """Each is judged alone, and the sound ones share one wait for the disk."""
        # A row of users or items may be partial, and is then judged with the cells that it leaves as they are.
        find_model = self.follower.newest if any(post.items or post.users for post in posts) else self.follower.model
        read = list(map(partial(_entries_or_error, find_model()), posts))
        valid_entries = [entry for each in read if isinstance(each, list) for entry in each]
        outcomes = iter(["stored"] * len(valid_entries) if self.is_dry_run else self.follower.store(valid_entries))

        def count(post: Post, entries: list[Entry]) -> Counts:
            own = zip(entries, islice(outcomes, len(entries)), strict=True)
            counts = Counter[str](entry.kind if outcome == "stored" else outcome for entry, outcome in own)
            left_out = len(post.events) - sum(entry.kind == "events" for entry in entries) + counts.pop("forgotten", 0)
            result = Counts(duplicates=counts.pop("duplicate", 0), left_out=left_out, **counts)
            if not self.is_dry_run:
                for name, number in result:
                    self.metrics.posted.labels(name).inc(number)
            return result

        return [
            each if isinstance(each, UserError) else count(post, each) for post, each in zip(posts, read, strict=True)
        ]


def _entries_or_error(model: LoadedModel, post: Post) -> list[Entry] | UserError:
    try:
        return read_post(model.fitted, {"events": post.events, "items": post.items, "users": post.users})
    except UserError as error:
        return error
