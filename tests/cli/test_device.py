"""`--device`, on a machine with a pretend plugin or a pretend card."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from commands import run

import jaxacf
from jaxacf.cli.device import computing_on, share_the_card
from jaxacf.runtime import devices

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they pretend the card")

SMALL = "--lengths 64 --orders 2"
COMMANDS = [
    "fit in/a/x.npy -p 1",
    "crlb --length 50",
    "demo",
    f"train in -o m.npz {SMALL} --method circular --components 1",
    f"segment in/a/x.npy -o s.csv --states 2 {SMALL}",
    "classify model.npz in",
    "extract in -o e.npz --length 64 --order 2 --columns acf",
    "synth t.npz -o t.wav --sample-rate 8000",
    "sweep c.toml -o out",
]
# JAX calls this as it starts. Like the CUDA plugin, it fails where it is wanted and has no card.
PLUGIN = """
import os, jax
def initialize():
    print("started with", jax.config.jax_platforms, os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
    if jax.config.jax_platforms != "cpu":
        raise RuntimeError("cuInit failed")
"""
ECHO = 'experiment = "crlb_echo_path"\n[settings]\ntaps = 2\nlength = 20\ndraws = 4000\n'


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    for label in "ab":
        Path("in", label).mkdir(parents=True)
        np.save(f"in/{label}/x.npy", random.standard_normal(2000))
    Path("c.toml").write_text(ECHO)


def with_plugin(command, **environment):
    Path("jax_plugins").mkdir(exist_ok=True)
    Path("jax_plugins/pretend.py").write_text(PLUGIN)
    own = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_PLATFORMS"))}
    own["PYTHONPATH"] = os.pathsep.join([str(Path(jaxacf.__file__).parents[1]), "."])
    arguments = [sys.executable, "-m", "jaxacf", *command.split()]
    return subprocess.run(arguments, env=own | environment, capture_output=True, text=True)


@pytest.mark.parametrize("device", ["gpu", "cuda", "default"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_or_misspelt_device_is_refused_before_any_work(command, device):
    result = run(f"{command} --device {device}")
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert "cuda or cuda12 extra" in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["c.toml", "in"]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_small_work_starts_only_the_cpu(command):
    if command.startswith("classify"):
        run(COMMANDS[3].replace("m.npz", "model.npz"))
    if command.startswith("synth"):
        run("extract in -o t.npz --length 64 --order 2 --method circular --columns acf")
    result = with_plugin(command)
    assert (result.returncode, result.stderr) == (0, "")
    assert "started with cpu false" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "environment", "code"),
    [
        ("--device gpu", {}, 2),
        ("", {"JAX_PLATFORMS": "cuda"}, 2),
        ("", {"JAX_PLATFORMS": "cpu,cpu"}, 0),
    ],
)
def test_a_plugin_without_a_card_is_one_line(options, environment, code):
    result = with_plugin(f"crlb --length 50 {options}", **environment)
    assert (result.returncode, len(result.stderr.splitlines())) == (code, 1)
    assert "cuInit failed" in result.stderr
    assert f"started with {environment.get('JAX_PLATFORMS')} " in result.stdout


@pytest.mark.parametrize(("name", "rows"), [("cpu", 10**9), ("auto", 1)])
def test_the_choice_holds_in_other_threads_until_the_command_ends(monkeypatch, name, rows):
    cpus, before = jax.local_devices(), dict(jax.config.values)
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpus if backend else ["card"])
    with computing_on(name, rows), ThreadPoolExecutor(1) as thread:
        for inner in ("auto", "default"):
            assert thread.submit(devices.choose_devices, inner).result()[0] == cpus[0]
    assert devices.choose_devices("auto") == ["card"]
    assert dict(jax.config.values) == before


@pytest.mark.slow
def test_auto_shares_large_work_between_the_card_and_the_cpu(python):
    code = """
from typer.testing import CliRunner
from jaxacf.cli import app
from jaxacf.runtime import devices, programs, dispatch

# The second CPU device plays the card. Since its platform is a CPU's, it must not be settled on.
cpu, card = jax.devices()
jax.local_devices = lambda backend=None: [cpu if backend == "cpu" else card]
update = jax.config.update
jax.config.update = lambda name, value: value is card or update(name, value)
devices.FEWEST_GPU_ROWS = 30
seen, compiled = set(), programs.compiled
def spy(function, arrays, options, static, *rest):
    seen.add((static.get("function", function).__name__, devices.default_device() is card))
    return compiled(function, arrays, options, static, *rest)
programs.compiled = dispatch.compiled = spy
for command in COMMANDS:
    assert CliRunner().invoke(app.app, command, catch_exceptions=False).exit_code == 0
    print(sorted(each for each in seen if each[0] in WATCHED))
    seen.clear()
"""
    Path("c.toml").write_text(
        'experiment = "crlb_arma"\n[settings]\nar = [0.5]\nestimator = "yule_walker"\n'
        "[grid]\ndraws = [29, 30]\n"
    )
    commands = [f"{COMMANDS[3]} --states 2", "classify m.npz in", COMMANDS[-1]]
    watched = ["_features", "_baum_welch", "_totals", "_simulate_arma"]
    code = f"COMMANDS, WATCHED = {commands}, {watched}\n{code}"
    assert python(code, JAX_NUM_CPU_DEVICES="2").splitlines() == [
        "[('_baum_welch', False), ('_features', True), ('_totals', False)]",
        "[('_features', True), ('_totals', False)]",
        "[('_simulate_arma', False), ('_simulate_arma', True)]",
    ]


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"},
        {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"},
        {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"},
        {"XLA_CLIENT_MEM_FRACTION": "0.5"},
    ],
)
def test_preallocation_is_off_unless_the_user_has_chosen(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    share_the_card()
    assert os.environ == (own or {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
