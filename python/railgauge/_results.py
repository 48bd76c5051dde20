"""Result documents as flat rows."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._errors import InvalidInputError

_SCHEMA = 1
_REMEDY = (
    "a file from `railgauge ... --out FILE.json`; `railgauge report LOG --out FILE.json` converts other tools' logs"
)


def load_rows(*paths: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The rows of these result documents, ready for `pandas.DataFrame`.

    A nested field is named as in the CSV format, such as `latency_us_p50`. Each row also has its `file`, its `hosts`,
    the `command`, `version` and `started` of its run, and whether that was `partial`.
    """
    return [row for path in paths for row in _load(Path(path))]


def _load(path: Path) -> list[dict[str, Any]]:
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] == _SCHEMA:
            return list(_rows(document, path))
    except (ValueError, LookupError, TypeError, AttributeError) as cause:
        raise InvalidInputError(f"could not load {path}: it is no result document ({cause!r})", _REMEDY) from cause
    schemas = f"it has schema {document['schema']!r}, and this version reads schema {_SCHEMA}"
    raise InvalidInputError(f"could not load {path}: {schemas}", "a later railgauge")


def _rows(document: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    # A document that `report` has joined gives each of its parts an environment and a number of rows.
    parts = document.get("parts") or [document | {"results": len(document["results"])}]
    if sum(part["results"] for part in parts) != len(document["results"]):
        raise ValueError("its parts do not add up to its rows")
    rows = iter(document["results"])
    for part in parts:
        environment = part["environment"]
        hosts = [rank["host"] for rank in environment.get("ranks", [])]
        context = {name: environment.get(name) for name in ("command", "version", "started")}
        context |= {"file": environment.get("file", str(path)), "partial": part.get("partial", False)}
        for row in itertools.islice(rows, part["results"]):
            own_hosts = [hosts[rank] for rank in row["peers"] if rank < len(hosts)] if "peers" in row else hosts
            yield context | {"hosts": " ".join(dict.fromkeys(own_hosts))} | dict(_flattened(row))


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value
