import os
import re
from pathlib import Path

import pytest

from tool import TOOL, run

ROOT = Path(__file__).parents[2]


def blocks(name, language="python"):
    page = (ROOT / "docs" / name).read_text()
    first, *others = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return [first, *others]


EXAMPLES = blocks("python.md")


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(example):
    names = {}
    exec(example, names)  # noqa: S102
    assert names["card"].simulator.violations == []


def test_the_walk_through():
    test_example("\n".join(blocks("first-driver.md")))


# Commands that cannot run here, each with the file that runs it and that file's words for it.
RUN_ELSEWHERE = {
    "pip install '.[tinygrad]'": ("tools/checks/python.sh", "'./python[tinygrad]'"),
    "usbpci udev install": ("tools/guest/usb/20-access.sh", "usbpci udev install"),
    "tools/test.sh": (".ci/run", "tools/test.sh"),
    "sudo apt install libllvm19 clang": ("tools/packages.txt", "clang"),
    "usbpci run -- python -m usbpci.examples.ask": (
        "python/tests/test_examples.py",
        "examples.ask",
    ),
}
# The simulator's cards cannot compute, and a watch does not end by itself.
STAND_INS = {
    "DEV=USB+AMD:LLVM": "DEV=CPU",
    "cargo run --": "usbpci",
    "usbpci status --watch": "timeout 2 usbpci status --watch || test $? = 124",
}


@pytest.mark.parametrize("block", blocks("../README.md", "sh") + blocks("gpu.md", "sh"))
def test_each_command_for_owners_is_run_or_marked_as_untried(tmp_path, block):
    script = ["export DEV=CPU"]
    for line in block.splitlines():
        command, _, comment = (part.strip() for part in line.partition("#"))
        if elsewhere := RUN_ELSEWHERE.get(command.partition(' "')[0]):
            assert elsewhere[1] in (ROOT / elsewhere[0]).read_text()
        elif "untried" not in comment:
            for written, stand_in in STAND_INS.items():
                command = command.replace(written, stand_in)
            script.append(command)
    path = f"{TOOL.parent}:{os.environ['PATH']}"
    done = run(tmp_path, "\n".join(script), start=["sh", "-ec"], PATH=path)
    assert done.returncode == 0, done.stderr
