"""A name means one thing."""

import ast
import collections

from support import ROOT

SOURCE = ROOT / "src"


def test_no_class_name_is_defined_twice():
    files = collections.defaultdict(list)
    for path in sorted(SOURCE.rglob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.relative_to(SOURCE).as_posix())

    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
