"""The two rules of the layout that imports do not show. `make lint` checks the others."""

import ast
import re
from pathlib import Path

import pqmatrix
import pqmatrix_loadtest

CLIENT, LOAD_TEST = (Path(package.__file__).parent for package in (pqmatrix, pqmatrix_loadtest))
SQL = re.compile(r"\b(SELECT|INSERT INTO|REPLACE INTO|DELETE FROM|UPDATE \w+ SET|PRAGMA|ORDER BY|WHERE)\b")


def files_with(is_wanted, *folders):
    paths = (path for folder in folders for path in folder.rglob("*.py"))
    return {path for path in paths if any(map(is_wanted, ast.walk(ast.parse(path.read_bytes()))))}


def test_no_sql_stands_outside_the_store():
    def is_sql(node):
        if isinstance(node, ast.Attribute):
            return node.attr in ("database", "_db")
        return isinstance(node, ast.Constant) and SQL.search(str(node.value))

    # The adapter closes the database of the stock nio store that it takes over.
    found = files_with(is_sql, CLIENT) - {CLIENT / "_nio/stores.py"}
    assert {path.parent for path in found} == {CLIENT / "_machine/store", CLIENT / "_proxy/store"}


def test_no_front_end_touches_a_part():
    found = files_with(lambda node: isinstance(node, ast.Attribute) and node.attr == "_parts", CLIENT, LOAD_TEST)
    outside = {path for path in found if not path.is_relative_to(CLIENT / "_machine")}
    assert outside == {LOAD_TEST / "bench/probes.py"}
