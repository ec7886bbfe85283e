import ast
from collections import Counter
from pathlib import Path

import tuner


def test_no_class_name_is_used_twice():
    modules = (ast.parse(path.read_bytes()) for path in Path(tuner.__file__).parent.rglob("*.py"))
    names = Counter(node.name for module in modules for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    assert names["Settings"] == 1
    assert [name for name, count in names.items() if count > 1] == []
