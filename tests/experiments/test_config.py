import re
from pathlib import Path

import pytest

from jaxacf.experiments.config import read_config
from jaxacf.experiments.shipped import FOLDER, copy_configs

ACID = 'experiment = "acid_test"\n'
OWN = 'experiment = "own_model"\n[settings]\nestimator = "tone:periodogram_peak"\n'
TONE = OWN + 'model = "tone:model"\nparameters = {amplitude = 1, frequency = 1, '


@pytest.fixture
def read(tmp_path):
    copy_configs(tmp_path)

    def read(text):
        (tmp_path / "c.toml").write_bytes(text.encode())
        return read_config(tmp_path / "c.toml")

    return read


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_configs_are_found_by_name(path):
    assert len(read_config(Path(path.stem)).cells) > 5


def test_the_grid_is_a_product_without_repeats(read):
    config = read(f"\ufeff{ACID}[grid]\r\nlength = [16, 32]\r\nradius = [0, 0.5, 0.0]\r\n")
    assert [(c.length, c.radius) for c in config.cells] == [(16, 0), (16, 0.5), (32, 0), (32, 0.5)]


def test_copying_the_configs_keeps_edited_ones(tmp_path):
    (tmp_path / "acid_test.toml").write_text("mine")
    assert "tone.py" in [path.name for path in copy_configs(tmp_path)]
    assert (tmp_path / "acid_test.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('experiment = "acid"', "no experiment 'acid'; write 'acid_test'"),
        (ACID + "length = 64", "Settings go under [settings] or [grid]"),
        (ACID + "seed = 1.5", "seed must be a whole number"),
        (ACID + "[grid]\nlenght = [64]", "no setting 'lenght'; write 'length'"),
        (ACID + "[grid]\nlength = 64", "as in length = [64]"),
        (ACID + "[settings]\nlength = [64]", "move it under [grid]"),
        (ACID + '[grid]\nlength = ["64"]', "length cannot be '64': it should be a valid integer"),
        (ACID + "[grid]\nradius = [0.5, 1]", "radius cannot be 1: it should be less than 1"),
        (ACID + "[grid]\nlength = [64, 2]", "the cell length = 2 cannot run: order 2 must be less"),
        (ACID + "[settings]\nlength = 8\n[grid]\nlength = [9]", "keep one"),
        (ACID + "[settings]\ndraws = 1_000_000_000", "past the limit"),
        (ACID + f"[grid]\nlength = {[*range(101)]}\norder = {[*range(100)]}", "10,100 cells"),
        (ACID + "[grid", "not valid TOML"),
        ('experiment = "crlb_arma"\n[settings]\nar = [1.5]', "ar is not stationary"),
        ('experiment = "extract_grid"\n[settings]\ninputs = ["nowhere"]', "does not exist"),
        (OWN + 'model = "tone:model"', "parameters is missing"),
        (OWN + 'model = "tune:model"\nparameters.a = 1', "model 'tune:model' cannot be loaded"),
        (TONE + "phse = 0}", "KeyError: 'phase'"),
        (TONE + "phase = 0}\n[grid]\nparameters.amplitud = [1]", "not use parameters.amplitud"),
    ],
)
def test_a_fault_is_named_with_its_remedy(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text)
