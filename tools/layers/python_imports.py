"""Finds which modules of a Python package import which others, inside functions too."""

import ast

from .rust_imports import Module


def imports(package: str, sources: dict[str, str]) -> set[tuple[Module, Module]]:
    """`sources` has each file by its path in `package`. Only absolute imports are understood."""
    code = {_module(name): text for name, text in sources.items() if name.endswith(".py")}
    edges = set()
    for user, text in code.items():
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *path = f"{prefix}{alias.name}".split(".")
                # The path may end in a name that its module defines.
                used = tuple(path) if tuple(path) in code else tuple(path[:-1])
                if top == package and used != user:
                    edges.add((user, used))
    return edges


def _module(file: str) -> Module:
    return tuple(part for part in file.removesuffix(".py").split("/") if part != "__init__")
