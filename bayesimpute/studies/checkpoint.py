"""The file in which a study keeps its finished repeats: a line of JSON for the seed, and one for each repeat."""

import json
from pathlib import Path
from typing import Any

from bayesimpute.errors import DataError

FORMAT = "bayesimpute study 1"
Records = list[dict[str, Any]]


def open_checkpoint(path: Path, seed: int) -> tuple[int, dict[int, Records]]:
    """The file's seed and repeats. A new file gets `seed`."""
    if not path.exists() or not path.stat().st_size:
        path.parent.mkdir(parents=True, exist_ok=True)
        append(path, {"format": FORMAT, "seed": seed})
    content = path.read_bytes()
    *lines, unfinished = content.split(b"\n")
    try:
        header, *repeats = map(json.loads, lines)
        if header["format"] != FORMAT:
            raise ValueError(header["format"])
        stored = header["seed"], {line["repeat"]: line["records"] for line in repeats}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{path} is not the checkpoint of a study, and was left as it is. Name another file."
        ) from error
    if unfinished:
        with path.open("r+b") as file:
            file.truncate(len(content) - len(unfinished))
    return stored


def append(path: Path, line: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
