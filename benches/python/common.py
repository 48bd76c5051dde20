"""What the two benchmarks share."""

import platform
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
ROUNDS = 7


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{len(models)} CPUs of {models[0]}, Linux {platform.release()}, Python {platform.python_version()}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])
