"""What `diff` finds beside the tensors: metadata, scalars, and what a load ignores."""

from __future__ import annotations

import ast
import contextlib
import filecmp
import os
import re
from collections.abc import Container, Mapping, Sequence
from typing import TypeVar

import fatwood

T = TypeVar("T")
Value = str | float | None

# What writers put under "format" to name the format or the framework.
FORMATS = {"burnpack", "safetensors", "pt", "np", "tf", "flax", "mlx"}
# The name of all that `Store.ignored` has no room for, wherever it lies.
OTHERS = "<others>"


class _Literal(str):
    """The text that stands for a value in a pickle."""

    def __repr__(self) -> str:
        return str(self)


def _value(literal: str) -> Value:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(literal)
    return _Literal(literal)


def chosen(named: Mapping[str, T], key: str | None, filter: fatwood.PathFilter | None) -> dict[str, T]:
    """Those under `key` that match `filter`, named as a tensor would be."""
    if key:
        named = {
            name[len(key) + 1 :] or key.rpartition(".")[2]: value
            for name, value in named.items()
            if f"{name}.".startswith(f"{key}.")
        }
    return {name: value for name, value in named.items() if filter is None or filter.matches(name)}


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", version)[:3]]


def _stamps(store: fatwood.Store) -> set[str]:
    """The keys of the metadata that say what wrote the file, and nothing about its content."""
    if store.format not in ("burnpack", "safetensors"):
        return set()
    metadata = store.metadata
    producer, version = metadata.get("producer"), metadata.get("version", "")
    # A caller's own "version" replaces ours, so only one that we can have written is taken for a stamp.
    is_a_release = len(_release(version)) == 3 and [0, 1, 0] <= _release(version) <= _release(fatwood.__version__)
    is_stamp = {
        "format": metadata.get("format") in FORMATS,
        "producer": producer in ("fatwood", "burn"),
        "version": producer == "burn" or version == fatwood.__version__ or (producer == "fatwood" and is_a_release),
    }
    return {key for key, verdict in is_stamp.items() if verdict}


def _metadata(store: fatwood.Store) -> dict[str, str]:
    stamps = _stamps(store)
    metadata = {key: text for key, text in store.metadata.items() if key not in stamps}
    if "format" in stamps and "source_format" in metadata:
        metadata["format"] = metadata.pop("source_format")
    return metadata


def _labels(
    stores: Sequence[fatwood.Store],
    keys: Sequence[str | None],
    filter: fatwood.PathFilter | None,
    skipped: Sequence[Container[str]],
) -> list[tuple[str, list[Value]]]:
    """Each name among the metadata and the scalars, with its value in both stores, or None where one lacks it.

    It leaves out each store's `skipped` names, which its tree has too.
    """
    if any(keys) and not all(keys):
        # A whole file stands against a part of another, so its own values have no counterpart.
        return []
    pairs: list[tuple[str, list[Value]]] = []
    kinds: list[list[Mapping[str, Value]]] = [[*map(_metadata, stores)], [store.scalars for store in stores]]
    for kind in kinds:
        first, second = (
            chosen({name: value for name, value in named.items() if name not in others}, key, filter)
            for named, key, others in zip(kind, keys, skipped, strict=True)
        )
        pairs += [(name, [first.get(name), second.get(name)]) for name in first | second]
    return pairs


def agree(first: Value, second: Value, tolerance: float | None) -> bool:
    if type(first) is type(second) and repr(first) == repr(second):
        return True
    return tolerance is not None and _are_close(_parsed(first), _parsed(second), tolerance)


def _parsed(value: Value) -> object:
    """The list or tuple that a literal spells, if it is short enough to be spelled out."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(value) if isinstance(value, _Literal) and value.startswith(("[", "(")) else value
    return value


def _are_close(first: object, second: object, tolerance: float) -> bool:
    if isinstance(first, int | float) and isinstance(second, int | float):
        return abs(first - second) <= tolerance
    if isinstance(first, list | tuple) and isinstance(second, list | tuple) and type(first) is type(second):
        return len(first) == len(second) and all(map(_are_close, first, second, [tolerance] * len(first)))
    return type(first) is type(second) and first == second


def _ignored(store: fatwood.Store, *, by_tree: bool) -> dict[str, tuple[str, Value]]:
    """The type of each thing that a flat load ignores, and its value if that can be read."""
    if by_tree:
        return {name: (kind, literal and _value(literal)) for name, kind, literal in store._native.tree_values()}
    literals = store._native.ignored_literals()
    return {name: (kind, (own := literals[name]) and _value(own)) for name, kind in store.ignored.items()}


def collect(
    stores: Sequence[fatwood.Store], keys: Sequence[str | None], filter: fatwood.PathFilter | None
) -> tuple[list[tuple[str, list[Value]]], dict[str, list[str | None]]]:
    """The values in both stores by name, and the types of what cannot be read. None stands for what a store lacks."""
    # Beside a file with a tree, a pickle is read as one too, so that both spell their values alike.
    by_tree = any(store._native.has_tree() for store in stores)
    ignored = [_ignored(store, by_tree=by_tree) for store in stores]
    values, unread = _labels(stores, keys, filter, ignored if by_tree else [(), ()]), {}
    first, second = (
        chosen(found, key, filter) | {name: found[name] for name in found.keys() & {OTHERS}}
        for found, key in zip(ignored, keys, strict=True)
    )
    for name in first | second:
        pair = first.get(name), second.get(name)
        if any(one and one[1] is None for one in pair):
            unread[name] = [one[0] if one else None for one in pair]
        else:
            values.append((name, [one[1] if one else None for one in pair]))
    if unread and keys[0] == keys[1] and _are_copies(*(store.files for store in stores)):
        unread.clear()
    return values, unread


def _are_copies(files: Sequence[str], others: Sequence[str]) -> bool:
    if len(files) != len(others) or not all(map(os.path.isfile, [*files, *others])):
        return False
    filecmp.clear_cache()
    return all(filecmp.cmp(file, other, shallow=False) for file, other in zip(files, others, strict=True))
