"""EDF, BDF and TDMS recordings."""

import logging
import math
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import jaxacf
from jaxacf.cli.app import app
from jaxacf.signals.readers import edf, tdms
from jaxacf.signals.reading import check_reading
from jaxacf.signals.series import only_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RECORDS = 10
STORED = np.random.default_rng(0).integers(-1000, 1000, (300, 3))
PHYSICAL = STORED / 4 + 50  # as both writers scale it
THREE = dict(zip(("Fp1", "Fp2", "Cz"), STORED.T, strict=True))
SCALE = {
    "NI_Scale[0]_Scale_Type": "Linear",
    "NI_Scale[0]_Linear_Slope": 0.25,
    "NI_Scale[0]_Linear_Y_Intercept": 50.0,
}


def write_edf(path, channels, claimed=RECORDS, onsets=None, physical=(-200, 300)):
    """Records of 0.3 s, laid out as the specification says, with the annotations first."""
    kind, width = Path(path).suffix[1:].upper(), 3 if path.lower().endswith("bdf") else 2
    labels, count = [f"{kind} Annotations", *channels], 1 + len(channels)
    parts = [np.reshape(values, (RECORDS, -1)) for values in channels.values()]
    fields = [
        (160, [""]),
        (8, ["01.01.20", "00.00.00", 256 * (count + 1)]),
        (44, [f"{kind}+{'C' if onsets is None else 'D'}"]),
        (8, [claimed, 0.3]),
        (4, [count]),
        (16, labels),
        (80, [""] * count),
        (8, [value for value in ("µV", *physical, -1000, 1000) for _ in labels]),
        (80, [""] * count),
        (8, [8, *(part.shape[1] for part in parts)]),
        (32, [""] * count),
    ]
    text = "".join(str(value).ljust(size) for size, values in fields for value in values)
    content = (("0" + " " * 7 if width == 2 else "\xffBIOSEMI") + text).encode("latin-1")
    for record, onset in enumerate(range(RECORDS) if onsets is None else onsets):
        content += f"+{onset * 0.3:.1f}\x14\x14".encode().ljust(8 * width, b"\0")
        for part in parts:
            content += b"".join(int(v).to_bytes(width, "little", signed=True) for v in part[record])
    Path(path).write_bytes(content)


def write_tdms(path, channels, properties=SCALE | {"wf_increment": 0.01}):
    with TdmsWriter(path, index_file=True) as writer:
        for record in range(RECORDS):
            writer.write_segment(
                [
                    ChannelObject(
                        *f"rig/{name}".split("/")[-2:],
                        np.split(values, RECORDS)[record],
                        properties,
                    )
                    for name, values in channels.items()
                ]
            )


WRITERS = {"a.edf": write_edf, "a.BDF": write_edf, "a.tdms": write_tdms}
each_format = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture(autouse=True)
def folder_and_small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(edf, "_BLOCK_BYTES", 700)
    monkeypatch.setattr(tdms, "_BLOCK_SAMPLES", 140)


def source(path, **options):
    return only_source(Path(path), check_reading(**options))


def samples(path, **options):
    return np.concatenate([*source(path, **options).chunks(1000, slice(None), 0)])


def samples_before_the_error(path):
    chunks = []
    with pytest.raises(ValueError, match="cut short"):
        chunks.extend(source(path).chunks(1000, slice(None), 0))
    return np.concatenate(chunks or [PHYSICAL[:0]])


@each_format
def test_all_signals_are_read_scaled_from_any_sample(name):
    WRITERS[name](name, {"Time": np.arange(300)} | THREE)
    found = cloudpickle.loads(cloudpickle.dumps(source(name)))
    assert (found.samples, found.sample_rate, found.kind) == (300, 100, "array")
    group = "rig/" * (name == "a.tdms")
    assert found.channel_names == tuple(f"channel {group}{label}" for label in THREE)
    for size, start in [(1000, 0), (7, 30), (64, 131), (5, 299)]:
        chunks = list(found.chunks(size, slice(1, 3), start))
        assert max(map(len, chunks)) <= size
        assert_array_equal(np.concatenate(chunks), PHYSICAL[start:, 1:])


@each_format
def test_channels_that_differ_are_listed_and_chosen(name):
    WRITERS[name](name, THREE | {"SpO2": STORED[:30, 0]})
    rate = 100 if name == "a.tdms" else 10
    with pytest.raises(ValueError, match=rf"Cz \(100 Hz, 300 samples\); .*SpO2 \({rate} Hz, 30 "):
        source(name)
    assert_array_equal(samples(name, signal=["cz", 1]), PHYSICAL[:, [2, 0]])
    assert_array_equal(samples(name, signal="SpO2"), PHYSICAL[:30, :1])
    assert source(name, signal="SpO2").sample_rate == rate


@each_format
def test_a_cut_anywhere_gives_true_samples_and_then_an_error(name, caplog):
    WRITERS[name](name, THREE)
    content = Path(name).read_bytes()
    last_record = len(content) // RECORDS if name == "a.tdms" else 196
    for lost in range(1, last_record - 30, 23):
        Path(name).write_bytes(content[:-lost])
        kept = samples_before_the_error(name)
        assert len(kept) >= 270
        assert_array_equal(kept, PHYSICAL[: len(kept)])
    Path(name).write_bytes(content + content[:9])
    if name == "a.tdms":
        assert_array_equal(samples_before_the_error(name), PHYSICAL)
    for kept in (9, 300):
        Path(name).write_bytes(content[:kept])
        with pytest.raises(ValueError, match=r"cut short|not a whole"):
            source(name)
    assert not caplog.records


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
@pytest.mark.parametrize("claimed", [-1, 0, 4])
def test_a_header_that_was_never_finished_loses_nothing(name, claimed):
    write_edf(name, THREE, claimed)
    assert_array_equal(samples(name), PHYSICAL)
    Path(name).write_bytes(Path(name).read_bytes()[:-5])
    assert_array_equal(samples_before_the_error(name), PHYSICAL[:270])


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_a_pause_is_joined_only_on_request(name):
    write_edf(name, THREE, onsets=range(RECORDS))
    assert_array_equal(samples(name), PHYSICAL)
    for pause in range(1, RECORDS):
        write_edf(name, THREE, onsets=np.delete(np.arange(RECORDS + 1), pause))
        with pytest.raises(ValueError, match=r"pauses.*--ignore-time"):
            source(name)
    assert_array_equal(samples(name, ignore_time=True), PHYSICAL)


def test_biosemi_triggers_are_read_only_by_name():
    write_edf("a.bdf", THREE | {"Status": STORED[:, 0]})
    assert_array_equal(samples("a.bdf"), PHYSICAL)
    assert_array_equal(samples("a.bdf", signal="Status"), PHYSICAL[:, :1])


def test_a_channel_of_unknown_scale_is_refused():
    write_edf("a.edf", THREE, physical=(0, 0))
    write_edf("b.edf", THREE, physical=("", ""))
    write_tdms("c.tdms", THREE, {"NI_Scale[0]_Scale_Type": "Novel"})
    for name in ("a.edf", "b.edf", "c.tdms"):
        with pytest.raises(ValueError, match=r"Fp1 .*scale"):
            source(name)


def test_tdms_channels_answer_to_their_group_and_name():
    write_tdms("a.tdms", dict(zip(("Time series/x", "b/x", "b/y"), STORED.T, strict=True)))
    assert_array_equal(samples("a.tdms"), PHYSICAL)
    assert_array_equal(samples("a.tdms", signal=["y", "b/x"]), PHYSICAL[:, [2, 1]])
    with pytest.raises(ValueError, match="Time series/x, b/x, b/y"):
        source("a.tdms", signal="x")


def test_tdms_clocks_and_text_are_not_signals():
    clocks = {"elapsed": np.arange(300) / 8, "stamp": np.arange(300).astype("datetime64[us]")}
    write_tdms("a.tdms", clocks | {"note": np.array(["a"] * 10), "x": PHYSICAL[:, 0]}, {})
    assert_array_equal(samples("a.tdms"), PHYSICAL[:, :1])
    with pytest.raises(ValueError, match="rig/note does not hold real numbers"):
        source("a.tdms", signal="note")


@pytest.mark.parametrize(
    ("properties", "given", "rate"),
    [
        ({"wf_increment": 1.9999999999999998e-05}, None, 50_000),
        ({"wf_increment": 2.0, "wf_xunit_string": "ms"}, None, 500),
        ({"wf_increment": 2.0, "wf_xunit_string": "Hz"}, None, math.nan),
        ({"wf_increment": 0.0}, None, math.nan),
        ({}, 8, 8),
    ],
)
def test_tdms_rates(properties, given, rate):
    write_tdms("a.tdms", THREE, properties)
    assert_array_equal(source("a.tdms", sample_rate=given).sample_rate, rate)


def test_other_users_of_nptdms_still_get_its_log(caplog):
    logging.getLogger("nptdms.reader").warning("heard")
    assert caplog.messages == ["heard"]


def test_a_folder_of_recordings():
    Path("data").mkdir()
    for name, write in WRITERS.items():
        write(f"data/{name}", THREE)
    write_edf("data/hypnogram.edf", {})
    np.savetxt("data/labels.csv", PHYSICAL[:, 0])
    result = CliRunner().invoke(app, "extract data -o t.npz --length 64 --order 3 --columns acf")
    assert (result.exit_code, "Skipped: 3 files" in result.output) == (0, True)
    expected = jaxacf.extract(PHYSICAL, time_axis=0, length=64, order=3, columns="acf")["acf"]
    assert_allclose(jaxacf.read_features("t.npz")["acf"], np.tile(expected, (3, 1)), rtol=1e-12)
