"""A signal beside its features or its segmentation."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from jaxacf.tables.table import FeatureTable

if TYPE_CHECKING:
    from jaxacf.models.hmm import Segmentation

_SPECTRUM_POINTS = 512
_RANGE_DB = 80
_SLOWEST_RATE = 0.1  # Slower series, such as daily ones, read better in samples than in seconds.
_MOST_COLUMNS = 4000


def feature_figure(signal: Float[np.ndarray, " samples"], table: FeatureTable) -> Figure:
    """A signal above its AR spectrogram and its log J. `table` holds that signal's rows alone."""
    length, order, rate = (table.settings[name] for name in ("length", "order", "sample_rate"))
    centres = (table["start"] + length / 2) / rate
    filters = np.column_stack([np.ones(table.num_rows), -table["ar"]])
    power = table["noise_variance"][:, None] / abs(np.fft.rfft(filters, _SPECTRUM_POINTS)) ** 2
    decibels = 10 * np.log10(power.T)

    figure = Figure(figsize=(9, 6.5), layout="constrained")
    waveform, spectrogram, log_j = figure.subplots(3, sharex=True, height_ratios=[1, 2, 1])
    waveform.plot(np.arange(len(signal)) / rate, signal, linewidth=0.5)
    waveform.set(title="Signal", ylabel="Amplitude", xlim=(0, len(signal) / rate))

    kilohertz = np.fft.rfftfreq(_SPECTRUM_POINTS, 1000 / rate)
    floor = np.nanmax(decibels) - _RANGE_DB
    mesh = spectrogram.pcolormesh(centres, kilohertz, decibels, vmin=floor, cmap="magma")
    spectrogram.set(title=f"AR({order}) spectrogram", ylabel="Frequency (kHz)")
    figure.colorbar(mesh, ax=spectrogram, label="Power (dB)", pad=0.01)

    log_j.plot(centres, table["log_j"])
    log_j.set(title=f"log J of {length}-sample segments", xlabel="Time (s)", ylabel="log J (nats)")
    return figure


def segmentation_figure(
    signal: Float[np.ndarray, " samples"], rate: float | None, stretches: "Segmentation"
) -> Figure:
    """The states as a band of colours, with their boundaries drawn down over the spectrogram."""
    size = min(256, len(signal))
    hop = max(size // 4, len(signal) // _MOST_COLUMNS, 1)
    windows = sliding_window_view(np.nan_to_num(signal, posinf=0, neginf=0), size)[::hop]
    power = abs(np.fft.rfft(windows * np.hanning(size))).T ** 2
    decibels = 10 * np.log10(np.maximum(power / power.max(), 10 ** (-_RANGE_DB / 10)))
    rate = rate if rate and rate >= _SLOWEST_RATE else None
    unit = rate or 1

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    band, spectrogram = figure.subplots(2, sharex=True, height_ratios=[1, 8])
    extent = (size - hop) / 2 / unit, (len(windows) * hop + (size - hop) / 2) / unit, 0, unit / 2
    image = spectrogram.imshow(decibels, origin="lower", aspect="auto", extent=extent, cmap="magma")
    figure.colorbar(image, ax=spectrogram, label="Power (dB)", pad=0.01)
    spectrogram.vlines(
        np.union1d(stretches.start, stretches.end) / unit, 0, unit / 2, "white", linewidth=0.5
    )
    labels = ("Time (s)", "Frequency (Hz)") if rate else ("Time (samples)", "Cycles a sample")
    spectrogram.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, len(signal) / unit))
    spans = np.c_[stretches.start, stretches.end - stretches.start] / unit
    for state in np.unique(stretches.state):
        band.broken_barh(
            spans[stretches.state == state], (0, 1), color=f"C{state}", label=f"state {state}"
        )
    band.set_axis_off()
    figure.legend(loc="outside upper center", ncols=8, frameon=False)
    return figure
