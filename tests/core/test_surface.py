"""A stranger could write the built-in adapters: they use only exported names."""

import ast
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]
PUBLIC = {"rmo_async", "rmo_async.plugins", "rmo_async.data", "rmo_async.web", "rmo_async.lazy"}


def test_adapters_import_only_names_that_public_modules_export():
    used = {
        (node.module, alias.name)
        for file in (ROOT / "adapters").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rmo_async")
        for alias in node.names
    }
    assert {module for module, _ in used} == PUBLIC
    assert not {
        (module, name) for module, name in used if name not in import_module(module).__all__
    }


def test_every_exported_name_exists():
    for module in map(import_module, PUBLIC):
        assert all(hasattr(module, name) for name in module.__all__)
