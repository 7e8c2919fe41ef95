"""Write docs/api.md from the docstrings of the public names. A test checks that it is current."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
MODULES = {
    "magic_vdb": None,
    "magic_vdb_qdrant": ["attach", "QdrantClient", "AsyncQdrantClient"],
    "magic_vdb_milvus": ["attach", "MilvusClient", "AsyncMilvusClient", "PageHit"],
    "magic_vdb.encoders": None,
    "magic_vdb.integrations.langchain": ["MagicVectorStore"],
    "magic_vdb.integrations.llama_index": ["MagicVectorStore"],
}
"""Each with the names to show, or None for its `__all__`."""
INTERNAL = {
    "compress",
    "study",
    "prepare",
    "transport",
    "chosen",
    "given",
    "key",
    "cleaned",
    "of",
    "tokens",
    "reach",
    "scanned_bytes",
}
"""Members of settings and calibrations that only the core uses."""
INTRODUCTION = """# API reference

`python scripts/reference.py` builds this page from the docstrings. For the commands, run `magic-vdb COMMAND --help`.
The guides are listed in the [README](../README.md#manual)."""


def page() -> str:
    loader, parts = (
        griffe.GriffeLoader(search_paths=[ROOT, ROOT / "connectors"], docstring_parser="google"),
        [INTRODUCTION],
    )
    for package in dict.fromkeys(name.partition(".")[0] for name in MODULES):
        loader.load(package)
    for module, names in MODULES.items():
        parts.append(f"## {module}")
        for name in sorted(names or import_module(module).__all__, key=lambda name: name.endswith("Error")):
            parts += described(loader.modules_collection[f"{module}.{name}"], name)
    return "\n\n".join(parts) + "\n"


def described(item: griffe.Object, name: str) -> Iterator[str]:
    yield f"### {name}"
    maker = item.members.get("__init__") if item.is_class else item
    if maker and maker.lineno and not name.endswith("Error"):
        yield f"`{name}{signature(maker)}`"
    yield from prose(item)
    members = {**item.members, **{key: one for key, one in item.inherited_members.items() if key == "search_pages"}}
    public = [one for key, one in members.items() if item.is_class and key[0] != "_"]
    if fields := [one for one in public if one.is_attribute and is_field(one)]:
        yield "\n".join(f"- `{one.name}{default(one)}`{': ' * bool(one.docstring)}{line(one)}" for one in fields)
    for method in public:
        is_for_users = method.name not in INTERNAL or (name, method.name) == ("Compressor", "compress")
        if method.is_function and is_for_users and method.docstring:
            yield f"**`{method.name}{signature(method)}`**"
            yield from prose(method)


def is_field(attribute: griffe.Attribute) -> bool:
    is_declared = attribute.annotation is not None and "property" not in attribute.labels
    is_shown = attribute.name not in ("name", *INTERNAL) or attribute.docstring
    return bool(
        is_declared and is_shown and "instance-attribute" in attribute.labels and str(attribute.value) != attribute.name
    )


def default(attribute: griffe.Attribute) -> str:
    value = attribute.value
    if isinstance(value, griffe.ExprCall):
        value = next((part.value for part in value.arguments if getattr(part, "name", "") == "default"), None)
    return "" if value is None else f" = {value}"


def signature(function: griffe.Function) -> str:
    shown = []
    for one in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(one.kind.value, "")
        if one.kind.value == "keyword-only" and not any(part.startswith("*") for part in shown):
            shown.append("*")
        if one.name not in ("self", "cls"):
            shown.append(stars + one.name + (f"={one.default}" if one.default and not stars else ""))
    return f"({', '.join(shown)})"


def line(item: griffe.Object) -> str:
    return " ".join(item.docstring.value.split()) if item.docstring else ""


def prose(item: griffe.Object) -> Iterator[str]:
    for section in item.docstring.parse(warnings=False) if item.docstring else ():
        if section.kind.value == "text":
            yield section.value
        else:
            label = "Raises " if section.kind.value == "raises" else ""
            entries = ((getattr(one, "name", None) or one.annotation, one.description) for one in section.value)
            yield "\n".join(f"- {label}`{name}`: {' '.join(text.split())}" for name, text in entries)


if __name__ == "__main__":
    PAGE.write_text(page())
