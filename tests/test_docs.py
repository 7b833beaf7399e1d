"""Every example in the docs and the docstrings runs."""

import doctest
import re
from contextlib import chdir
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxacf
from jaxacf.cli.app import app
from jaxacf.experiments.signals import speech_like

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A folder in which the docs' commands have been run."""
    folder = tmp_path_factory.mktemp("docs")
    (folder / "recordings").mkdir()
    np.save(folder / "recordings" / "speech.npy", speech_like(4000, seed=0))
    for label, pole in [("hum", 0.9), ("hiss", -0.5)]:
        (folder / "sounds" / label).mkdir(parents=True)
        for index in range(5):
            np.save(
                folder / "sounds" / label / f"{index}.npy",
                jaxacf.simulate_arma(jax.random.key(index + 1), 4000, ar=[pole]),
            )
    levels = jaxacf.simulate_arma(jax.random.key(0), 200, ar=[1.2, -0.5], mean=20)
    np.savetxt(
        folder / "levels.csv",
        np.c_[np.arange(200), levels],
        "%.3f",
        ",",
        header="day,level",
        comments="",
    )
    rows = (f"{'ns'[at % 2]},{at // 2},{level:.3f}\n" for at, level in enumerate(levels.tolist()))
    (folder / "sites.csv").write_text("site,day,level\n" + "".join(rows))
    prices = np.random.default_rng(0).normal(5, 1, 103)
    sales = [f"{level:.3f}" for level in np.asarray(levels[:100]) - 2 * prices[:100]] + [""] * 3
    rows = (f"{week},{sales[week]},{price:.2f}\n" for week, price in enumerate(prices))
    (folder / "sales.csv").write_text("week,sales,price\n" + "".join(rows))
    pages = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    text = "".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL))
    # A command for a cluster needs one; tests/cli/test_cluster.py runs those.
    for command in re.findall(r"^jaxacf (?!.*--scheduler)(.*)", text, re.MULTILINE):
        with chdir(folder):
            result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, (command, result.output)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed == 0
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", jaxacf.__all__)
def test_docstring(name):
    finder = doctest.DocTestFinder(recurse=False)
    (examples,) = finder.find(getattr(jaxacf, name), globs={"jax": jax, "jaxacf": jaxacf, "np": np})
    assert doctest.DocTestRunner().run(examples).failed == 0
