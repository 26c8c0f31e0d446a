"""The package's files form no import cycle, counting the imports inside functions too."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import lm_eval_causal


def imports_by_module(package):
    files = {".".join(path.relative_to(package.parent).with_suffix("").parts): path for path in package.rglob("*.py")}
    graph = {}
    for module, path in files.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        graph[module] = names & files.keys()
    return graph


def test_no_files_import_each_other():
    graph = imports_by_module(Path(lm_eval_causal.__file__).parent)
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 300


def test_a_cycle_through_a_function_is_found(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg" / "a.py").write_text("from pkg import b\n")
    (tmp_path / "pkg" / "b.py").write_text("def late():\n    from pkg.a import x\n")
    with pytest.raises(CycleError):
        TopologicalSorter(imports_by_module(tmp_path / "pkg")).prepare()
