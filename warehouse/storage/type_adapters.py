"""Cached pydantic adapters. Building one costs far more than validating a value with it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter

_build_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def get_type_adapter[T](value_type: type[T]) -> TypeAdapter[T]:
    """Return the process-wide adapter for `value_type`."""
    return _build_type_adapter(value_type)
