import ast
import subprocess
import sys
from pathlib import Path

import jaxacf

CORE = ["runtime", "numerics", "series", "estimation", "projection"]
LAYERS = [*CORE, "tables", "signals", "batch", "models", "plots", "experiments", "cli"]
CORE_MAY_IMPORT = {
    "jax",
    "jaxacf",
    "jaxlib",
    "jaxtyping",
    "numpy",
    "optimistix",
    *sys.stdlib_module_names,
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def test_imports_point_one_way():
    for depth, layer in enumerate(LAYERS):
        for path in (Path(jaxacf.__file__).parent / layer).rglob("*.py"):
            for package, *inner in imports(path):
                if package == "jaxacf" and inner:
                    assert inner[0] in LAYERS[: depth + 1], path
                assert layer not in CORE or package in CORE_MAY_IMPORT, path


def test_help_does_not_load_jax():
    assert python("import sys, jaxacf.cli.app; print('jax' in sys.modules)") == "False\n"


def test_the_library_changes_no_jax_setting():
    code = """
import jax, jaxacf
before = dict(jax.config.values)
jaxacf.extract([1.0, 2.0, 3.0], length=3, order=1, columns="acf")
print(before == dict(jax.config.values))
"""
    assert python(code) == "True\n"
