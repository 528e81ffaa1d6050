"""Lists what the Python package exports, from its stubs and its source."""

import ast
from collections.abc import Iterator
from pathlib import Path

from .listing import needs


def read(package: Path) -> dict[str, str]:
    """The source of each file, by its path below the package's parent."""
    return {
        str(path.relative_to(package.parent)): path.read_text()
        for path in package.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }


def listing(sources: dict[str, str]) -> set[str]:
    modules = {
        name.rpartition(".")[0].removesuffix("/__init__").replace("/", "."): ast.parse(source)
        for name, source in sources.items()
    }
    _spell_out_keywords([node for tree in modules.values() for node in ast.walk(tree)])
    return {
        line
        for module, tree in modules.items()
        if "._" not in module
        for name in _exports(tree)
        for node in _definitions(modules, module, name)
        for line in _describe(f"{module}.{name}", node)
    }


def _spell_out_keywords(nodes: list[ast.AST]) -> None:
    """Turns each `**options: Unpack[Options]` into the keyword parameters that it stands for."""
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    for node in nodes:
        match node:
            case ast.arguments(kwarg=ast.arg(annotation=ast.Subscript(slice=ast.Name(id=name)))):
                is_optional = "total=False" in map(ast.unparse, classes[name].keywords)
                for key in classes[name].body:
                    if isinstance(key, ast.AnnAssign):
                        node.kwonlyargs.append(ast.arg(_name(key), key.annotation))
                        node.kw_defaults.append(ast.Constant(...) if is_optional else None)


def _name(node: ast.stmt) -> str:
    match node:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
            return ast.unparse(target)
    return ""


def _exports(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.Assign) and _name(node) == "__all__":
            yield from ast.literal_eval(node.value)


def _definitions(modules: dict[str, ast.Module], module: str, name: str) -> Iterator[ast.stmt]:
    for node in modules[module].body:
        if _name(node) == name:
            yield node
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    yield from _definitions(modules, node.module, alias.name)


def _is_decorated(node: ast.stmt, word: str) -> bool:
    return any(word in ast.unparse(mark) for mark in getattr(node, "decorator_list", []))


def _describe(path: str, node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.ClassDef():
            yield from _class(path, node)
        case ast.FunctionDef(returns=ast.expr() as returns) if _is_decorated(node, "property"):
            yield f"{path}: {ast.unparse(returns)}"
        case ast.FunctionDef():
            yield from _function(path, node)
        case ast.AnnAssign():
            yield f"{path}: {ast.unparse(node.annotation)}"
        case _:
            yield path


def _class(path: str, node: ast.ClassDef) -> Iterator[str]:
    yield f"{path}: class"
    yield from (f"{path} is a {ast.unparse(base)}" for base in node.bases)
    members = [each for each in node.body if _name(each)[:1] not in "_" or _name(each)[:2] == "__"]
    for member in members:
        yield from _describe(f"{path}.{_name(member)}", member)
    if not _is_decorated(node, "final"):
        abstract = (_name(each) for each in members if _is_decorated(each, "abstractmethod"))
        yield needs(f"{path} (subclass)", abstract)
    if _is_decorated(node, "dataclass"):
        fields = [member for member in members if isinstance(member, ast.AnnAssign)]
        yield from (f"{path}(#{place} {_name(field)})" for place, field in enumerate(fields))
        yield needs(f"{path}()", (_name(field) for field in fields if field.value is None))
    for store in ast.walk(node):
        match store:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()) if store.attr[0] != "_":
                yield f"{path}.{store.attr}"


def _function(path: str, node: ast.FunctionDef) -> Iterator[str]:
    arguments = node.args
    ordered = arguments.posonlyargs + arguments.args
    parameters = [(f"#{place}", each) for place, each in enumerate(ordered)]
    parameters += [(each.arg, each) for each in arguments.args + arguments.kwonlyargs]
    parameters += [("*", arguments.vararg)] if arguments.vararg else []
    for label, parameter in parameters:
        yield from (f"{path}({label}: {kind})" for kind in _choices(parameter.annotation))
    yield f"{path}() -> {ast.unparse(node.returns) if node.returns else 'Any'}"
    required = [f"#{place}" for place in range(len(ordered) - len(arguments.defaults))]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    yield needs(f"{path}()", required + [each.arg for each, default in keywords if default is None])


def _choices(annotation: ast.expr | None) -> Iterator[str]:
    """The members of a union or of a literal, so that a parameter may come to take more."""
    match annotation:
        case ast.BinOp():
            yield from _choices(annotation.left)
            yield from _choices(annotation.right)
        case ast.Subscript(value=ast.Name(id="Literal"), slice=values):
            yield from map(ast.unparse, values.elts if isinstance(values, ast.Tuple) else [values])
        case ast.expr():
            yield ast.unparse(annotation)
