"""Lists a crate's public API from rustdoc's JSON, as Rust 1.89 writes it.

cargo-semver-checks cannot replace this: it misses a changed parameter or return type, and does not
guard `#[doc(hidden)]` items, which our releases have promised too.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .listing import needs

Json = Any
# No stable program can name these.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq"}
JSON_OUTPUT = ["-Zunstable-options", "--output-format", "json", "--cap-lints", "allow"]


def unhidden(source: str) -> str:
    """A hidden name is still promised. rustdoc can list such names, but not whether they are Send."""
    return source.replace("doc(hidden)", "allow(missing_docs)")


def read(checkout: Path, target: Path) -> Json:
    """Documents a copy of the library in which nothing is hidden. `target` is cargo's folder."""
    copy = target / "unhidden"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(checkout / "src", copy / "src")
    for file in copy.rglob("*.rs"):
        file.write_text(unhidden(file.read_text()))
    for entry in checkout.iterdir():
        if entry.name not in ("src", "target"):
            (copy / entry.name).symlink_to(entry)
    cargo = ["cargo", "rustdoc", "--quiet", "--locked", "--lib", "--features", "libusb"]
    subprocess.run([*cargo, "--target-dir", target, "--", *JSON_OUTPUT], cwd=copy, check=True)
    return json.loads((target / "doc/usbpci.json").read_text())


def listing(crate: Json) -> set[str]:
    return set(_Crate(crate).lines())


def _variant(value: Json) -> tuple[str, Json]:
    """The tag and the contents of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def _is_exhaustive(item: Json) -> bool:
    return "non_exhaustive" not in str(item["attrs"])


class _Crate:
    def __init__(self, crate: Json) -> None:
        self.crate = crate
        root = self.item(crate["root"])
        self.exports = list(self.exported(root["name"], root))
        self.names = {item["id"]: path.rpartition("::")[2] for path, item in self.exports}

    def item(self, number: int) -> Json:
        return self.crate["index"][str(number)]

    def exported(self, path: str, module: Json) -> Iterator[tuple[str, Json]]:
        for item in map(self.item, module["inner"]["module"]["items"]):
            name, use = item["name"], item["inner"].get("use")
            if use:
                name, item = use["name"], self.crate["index"].get(str(use["id"]), item)
            if use and use["is_glob"]:
                yield from self.exported(path, item)
                continue
            yield f"{path}::{name}", item
            if "module" in item["inner"]:
                yield from self.exported(f"{path}::{name}", item)

    def lines(self) -> Iterator[str]:
        for path, item in self.exports:
            yield from self.describe(path, item)

    def describe(self, path: str, item: Json) -> Iterator[str]:
        kind, inner = _variant(item["inner"])
        generics = self.generics(inner["generics"]) if "generics" in inner else ""
        match kind:
            case "function":
                yield f"{path}: {generics}{self.signature(inner)}"
                if inner["header"]["is_const"]:
                    yield f"{path} is const"
            case "constant" | "static" | "assoc_const" | "type_alias" | "assoc_type":
                yield f"{path}{generics}: {kind} {self.type(inner['type'])}"
            case _:
                yield f"{path}{generics}: {kind}"
        if kind == "struct":
            yield from self.fields(path, item, inner["kind"])
        elif kind == "enum":
            yield from self.variants(path, item)
        elif kind == "trait":
            yield from self.trait(path, inner)
        for impl in map(self.item, inner.get("impls", inner.get("implementations", []))):
            yield from self.impl(path, impl["inner"]["impl"])

    def fields(self, path: str, item: Json, shape: Json) -> Iterator[str]:
        form, inner = _variant(shape)
        numbers = inner["fields"] if isinstance(inner, dict) else inner or []
        fields = [self.item(number) for number in numbers if number is not None]
        for field in fields:
            yield f"{path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        hides = None in numbers or (isinstance(inner, dict) and inner["has_stripped_fields"])
        if _is_exhaustive(item) and not hides:
            yield needs(f"{path} ({form} literal)", (field["name"] for field in fields))

    def variants(self, path: str, enum: Json) -> Iterator[str]:
        variants = [self.item(number) for number in enum["inner"]["enum"]["variants"]]
        for variant in variants:
            name, inner = f"{path}::{variant['name']}", variant["inner"]["variant"]
            if inner["kind"] == "plain" and _is_exhaustive(variant):
                yield f"{name}: unit variant"
            else:
                yield f"{name}: variant"
                yield from self.fields(name, variant, inner["kind"])
            if inner["discriminant"]:
                yield f"{name} = {inner['discriminant']['value']}"
        if _is_exhaustive(enum):
            yield needs(f"{path} (match)", (variant["name"] for variant in variants))

    def trait(self, path: str, trait: Json) -> Iterator[str]:
        yield f"{path} extends {self.bounds(trait['bounds']) or 'nothing'}"
        if trait["is_dyn_compatible"]:
            yield f"{path} is dyn compatible"
        required = ["unsafe"] if trait["is_unsafe"] else []
        for member in map(self.item, trait["items"]):
            yield from self.describe(f"{path}::{member['name']}", member)
            kind, inner = _variant(member["inner"])
            if not inner[{"function": "has_body", "assoc_const": "value"}.get(kind, "type")]:
                required.append(member["name"])
        yield needs(f"{path} (impl)", required)

    def impl(self, path: str, impl: Json) -> Iterator[str]:
        members = [self.item(number) for number in impl["items"] if not impl["blanket_impl"]]
        if not impl["trait"]:
            for member in members:
                yield from self.describe(f"{path}::{member['name']}", member)
            return
        trait = self.path(impl["trait"])
        if impl["blanket_impl"] or impl["is_negative"] or trait in UNSTABLE_TRAITS:
            return
        name = f"{path}: impl{self.generics(impl['generics'])} {trait}"
        yield f"{name} for {self.type(impl['for'])}"
        for member in members:
            if "assoc_type" in member["inner"]:
                yield from self.describe(f"{name}::{member['name']}", member)

    def signature(self, function: Json) -> str:
        header, signature = function["header"], function["sig"]
        marks = "".join(f"{mark} " for mark in ("unsafe", "async") if header[f"is_{mark}"])
        inputs = ", ".join(self.type(kind) for _, kind in signature["inputs"])
        return f"{marks}fn({inputs}) -> {self.type(signature['output'])}"

    def generics(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            kind, inner = _variant(parameter["kind"])
            if kind != "type":
                parts.append(parameter["name"])
            elif not inner["is_synthetic"]:
                parts.append(f"{parameter['name']}: {self.bounds(inner['bounds'])}".rstrip(": "))
        for predicate in generics["where_predicates"]:
            bound = predicate.get("bound_predicate")
            # A bound on no parameter, as serde's `Report: Default`, holds or nothing compiles.
            if bound and "'generic'" in str(bound["type"]):
                parts.append(f"{self.type(bound['type'])}: {self.bounds(bound['bounds'])}")
        return f"<{', '.join(parts)}>" if parts else ""

    def bounds(self, bounds: Json) -> str:
        def text(kind: str, inner: Json) -> str:
            if kind != "trait_bound":
                return str(inner)
            return ("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"])

        return " + ".join(sorted(text(*_variant(bound)) for bound in bounds))

    def path(self, path: Json) -> str:
        """Only the last part of a name counts, so that items may move between modules."""
        name = self.names.get(path["id"]) or path["path"].rpartition("::")[2]
        return f"{name}{self.arguments(path['args'])}"

    def arguments(self, arguments: Json) -> str:
        kind, inner = _variant(arguments or "none")
        if kind == "parenthesized":
            return f"({', '.join(map(self.type, inner['inputs']))}) -> {self.type(inner['output'])}"
        if kind != "angle_bracketed":
            return ""
        parts = [self.type(part["type"]) for part in inner["args"] if "type" in part]
        parts += [part["const"]["expr"] for part in inner["args"] if "const" in part]
        parts += ["'static" for part in inner["args"] if part == {"lifetime": "'static"}]
        for constraint in inner["constraints"]:
            how, what = _variant(constraint["binding"])
            text = self.type(what["type"]) if how == "equality" else self.bounds(what)
            parts.append(f"{constraint['name']} = {text}")
        return f"<{', '.join(parts)}>" if parts else ""

    def type(self, value: Json) -> str:
        kind, inner = _variant(value or {"tuple": []})
        match kind:
            case "generic" | "primitive":
                return str(inner)
            case "resolved_path":
                return self.path(inner)
            case "tuple":
                return f"({', '.join(map(self.type, inner))})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref" | "raw_pointer":
                sign = "*" if kind == "raw_pointer" else "&"
                static = "'static " * (inner.get("lifetime") == "'static")
                return f"{sign}{static}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                return "dyn " + " + ".join(self.path(each["trait"]) for each in inner["traits"])
            case "function_pointer":
                return self.signature(inner)
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        raise ValueError(f"rustdoc has a type of an unknown kind: {value}")
