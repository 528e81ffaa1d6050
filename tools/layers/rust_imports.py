"""Finds which files of a Rust crate name which others, by reading `use` and inline paths.

A path counts as naming the file that defines its item, however that is re-exported. A call of a method
names no file, and tests do not count.
"""

import re
from collections.abc import Iterator

Module = tuple[str, ...]

NOT_CODE = re.compile(
    r"""\(in [\w:]+\)|//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""",
    re.DOTALL,
)
TEST_MODULE = re.compile(
    r"^#\[cfg\((?:all\()?test\b[^\n]*\n[^\n]*\{\n.*?^\}", re.DOTALL | re.MULTILINE
)
USE = re.compile(r"\buse\s+([^;]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def imports(sources: dict[str, str]) -> set[tuple[Module, Module]]:
    """`sources` has each file by its path from the crate's root, such as `usb/port.rs`."""
    code = {
        _module(name): TEST_MODULE.sub("", NOT_CODE.sub("", text))
        for name, text in sources.items()
        if not re.search(r"tests(\.rs$|/)", name)
    }
    names = {
        module: [each for tree in USE.findall(text) for each in _flatten(tree)]
        for module, text in code.items()
    }

    def resolve(module: Module, path: list[str], depth: int = 0) -> Module:
        for place, part in enumerate(path):
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in code:
                module = (*module, part)
            else:
                source = dict(names[module]).get(part)
                if source and source[0] != part and depth < 20:
                    return resolve(module, source + path[place + 1 :], depth + 1)
                break
        return module

    def paths(module: Module) -> Iterator[list[str]]:
        yield from (path for _, path in names[module])
        yield from (path.split("::") for path in PATH.findall(USE.sub("", code[module])))

    edges = {(module, resolve(module, path)) for module in code for path in paths(module)}
    return {(user, used) for user, used in edges if user != used}


def _module(file: str) -> Module:
    parts = file.removesuffix(".rs").split("/")
    is_root = parts[-1] == "mod" or parts in (["lib"], ["main"])
    return tuple(parts[:-1] if is_root else parts)


def _flatten(tree: str) -> Iterator[tuple[str, list[str]]]:
    """The name and the path of each leaf of `a::{b, c::{d as e}}`."""
    path: list[str] = []
    groups, name, is_alias = [0], "", False
    for token in [*re.findall(r"\w+|[{},*]", tree), ","]:
        if token == "{":
            groups.append(len(path))
        elif token in ("}", ","):
            if len(path) > groups[-1] and name:
                yield name, path
            path, name, is_alias = path[: groups[-1]], "", False
            if token == "}":
                groups.pop()
        elif token == "as" or is_alias:
            name, is_alias = token, True
        else:
            name, path = path[-1] if token == "self" and path else token, [*path, token]
