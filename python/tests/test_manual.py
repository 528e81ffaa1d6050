import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
FIRST, *OTHERS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", [FIRST, *OTHERS], ids=range(1 + len(OTHERS)))
def test_example(example):
    names = {}
    exec(example, names)  # noqa: S102
    assert names["card"].simulator.violations == []
