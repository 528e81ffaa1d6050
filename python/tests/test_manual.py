import re
from pathlib import Path

import pytest


def blocks(name):
    page = (Path(__file__).parents[2] / "docs" / name).read_text()
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    return [first, *others]


EXAMPLES = blocks("python.md")


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(example):
    names = {}
    exec(example, names)  # noqa: S102
    assert names["card"].simulator.violations == []


def test_the_walk_through():
    test_example("\n".join(blocks("first-driver.md")))
