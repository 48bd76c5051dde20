"""Builds the wheel with maturin, and with the `railgauge` command in it. maturin builds only one of the two."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

PROJECT = Path(__file__).resolve().parent.parent


class UnsupportedOperation(Exception):
    """The name by which a build frontend knows that it has to build from the checkout."""


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    target = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT.parent / "target")).resolve()
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--package", "railgauge", "--target-dir", target], check=True
    )
    scripts = PROJECT / "wheel-data" / "scripts"
    scripts.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(target / "release" / "railgauge", scripts)
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        shutil.rmtree(scripts.parent)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    raise UnsupportedOperation("the wheel needs the whole repository: build it with `pip wheel ./python`")
