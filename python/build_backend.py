"""Builds the Python package with maturin, and puts the `usbpci` executable into its wheel.

maturin packs either an extension or an executable. So this builds the executable first, and lays
it among the wheel's data files, from where pip installs it as a command.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-not-found]

Settings = dict[str, Any] | None

# pip starts in python/ if it is given that folder.
os.chdir(Path(__file__).resolve().parent.parent)
SCRIPTS = Path("python/data/scripts")


def build_tool(settings: Settings) -> str:
    """Builds the executable with the options that maturin will get, and returns its path."""
    if not shutil.which("cargo"):
        sys.exit("error: building usbpci needs Rust's cargo on the PATH; a built wheel does not")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    parser.add_argument("--features", "-F", action="append", default=["usbpci/cli"])
    options, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    # With both packages named, cargo picks the features that the extension's build will pick.
    command += ["--package=usbpci", "--package=usbpci-python", "--bin=usbpci"]
    command += ["--no-default-features", f"--features={','.join(options.features)}"]
    command += [f"--profile={options.profile}"]
    command += [f"--target={options.target}"] if options.target else []
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit("error: the usbpci tool did not build")
    messages = map(json.loads, done.stdout.splitlines())
    return next(str(it["executable"]) for it in messages if it.get("executable"))


def with_tool(build: Callable[[str, Settings, str | None], str]) -> Callable[..., str]:
    def build_with_tool(
        wheel_directory: str,
        config_settings: Settings = None,
        metadata_directory: str | None = None,
    ) -> str:
        tool = build_tool(config_settings)
        SCRIPTS.mkdir(exist_ok=True)
        try:
            shutil.copy(tool, SCRIPTS)
            return build(wheel_directory, config_settings, metadata_directory)
        finally:
            shutil.rmtree(SCRIPTS)

    return build_with_tool


build_wheel = with_tool(maturin.build_wheel)
build_editable = with_tool(maturin.build_editable)
build_sdist = maturin.build_sdist
prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel
