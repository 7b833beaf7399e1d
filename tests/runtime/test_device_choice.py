"""Choosing a device, with a pretend card, and the script that checks a real one."""

import logging
from types import SimpleNamespace

import jax
import pytest

import jaxacf
from jaxacf.runtime.devices import FEWEST_GPU_ROWS, choose_devices, one_row

CARD = SimpleNamespace(platform="gpu")


@pytest.fixture
def card(monkeypatch):
    real = jax.local_devices
    monkeypatch.setattr(
        jax,
        "local_devices",
        lambda backend=None: real(backend="cpu") if backend == "cpu" else [CARD],
    )


@pytest.fixture
def platforms():
    jax.devices()  # The setting must not reach the real backends.
    before = jax.config.jax_platforms
    yield lambda names: jax.config.update("jax_platforms", names)
    jax.config.update("jax_platforms", before)


@pytest.mark.parametrize(
    ("name", "rows", "allowed", "expected"),
    [
        ("auto", FEWEST_GPU_ROWS - 1, None, "cpu"),
        ("auto", FEWEST_GPU_ROWS, None, "gpu"),
        ("auto", 1, "cuda,cpu", "cpu"),
        ("auto", 1, "cuda", "gpu"),
        ("gpu", 1, None, "gpu"),
        ("cpu", 10**9, None, "cpu"),
    ],
)
def test_only_auto_looks_at_the_rows(card, platforms, name, rows, allowed, expected):
    platforms(allowed)
    assert choose_devices(name, rows)[0].platform == expected


def test_auto_keeps_to_the_callers_device(card):
    with jax.default_device(jax.devices("cpu")[0]):
        assert choose_devices("auto")[0].platform == "cpu"
    with jax.default_device("gpu"):
        assert choose_devices("auto", rows=1) == [CARD]
        with one_row():
            assert jax.default_device.value == "gpu"
    with one_row():
        assert jax.default_device.value.platform == "cpu"


def test_a_failed_start_is_one_error_that_holds_the_logged_cause(monkeypatch, platforms, caplog):
    def fail(backend=None):
        fault = RuntimeError("cuInit failed")
        logging.getLogger("jax._src.xla_bridge").error("plugin error", exc_info=fault)
        raise AssertionError  # as JAX does when JAX_PLATFORMS names only a missing card

    platforms("cuda")
    monkeypatch.setattr(jax, "local_devices", fail)
    with pytest.raises(
        ValueError, match=r"JAX_PLATFORMS is 'cuda'.*cuda12 extra \(cuInit failed\)"
    ):
        choose_devices("auto", rows=1)
    assert not caplog.records


def check(*arguments):
    from check_gpu import main

    return main(["--device=cpu", *arguments])


@pytest.mark.slow
def test_the_check_passes_on_a_cpu(capsys):
    assert check("--only", "(128, 8)", "(256, 12)", "ARMA") == 0
    printed = capsys.readouterr().out
    assert printed.count("| ok, ") == 6
    assert "Checked 6 of the 20 answer keys" in printed


@pytest.mark.slow
@pytest.mark.parametrize("error", [2e-4, float("nan")])
def test_the_check_fails_on_a_wrong_answer(monkeypatch, capsys, error):
    def wrong(x, order, right=jaxacf.project):
        result = right(x, order)
        return result._replace(log_j=result.log_j.at[0].add(error))

    monkeypatch.setattr(jaxacf, "project", wrong)
    assert check("--only", "(128, 8)") == 1
    assert "**1 miss**" in capsys.readouterr().out


def test_the_check_names_what_it_had_no_time_for(capsys):
    assert check("--budget=-1", "--only", "fit") == 0
    assert "Skipped for want of time: ARMA(2, 1) fit" in capsys.readouterr().out
