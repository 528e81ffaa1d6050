"""A listing has a line for each thing that a program may rely on. Keeping it adds only lines.

The exception is what a program must supply, such as a function's required parameters. That is one
line made by `needs`, which holds as long as nothing joins it.
"""

from collections.abc import Iterable

NEEDS = " needs:"


def needs(subject: str, required: Iterable[str]) -> str:
    return " ".join([subject + NEEDS, *sorted(required)])


def broken(promised: set[str], current: set[str]) -> list[str]:
    """The promised lines that no longer hold."""
    required = dict(_split(line) for line in current if NEEDS in line)

    def holds(line: str) -> bool:
        if NEEDS not in line:
            return line in current
        subject, supplied = _split(line)
        return subject in required and required[subject] <= supplied

    return sorted(line for line in promised if not holds(line))


def _split(line: str) -> tuple[str, set[str]]:
    subject, _, names = line.partition(NEEDS)
    return subject, set(names.split())
