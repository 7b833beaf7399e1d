"""Autocorrelation features with their PDF-projection log J, and estimation by autodiff."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from jaxacf.batch.extraction import extract as extract
    from jaxacf.batch.storage import read_features as read_features
    from jaxacf.batch.table import FeatureTable as FeatureTable
    from jaxacf.estimation.arma_fit import fit_arma as fit_arma
    from jaxacf.estimation.arma_information import (
        arma_asymptotic_information as arma_asymptotic_information,
    )
    from jaxacf.estimation.arma_information import (
        arma_expected_information as arma_expected_information,
    )
    from jaxacf.estimation.autoregression import fit_ar_least_squares as fit_ar_least_squares
    from jaxacf.estimation.autoregression import fit_ar_yule_walker as fit_ar_yule_walker
    from jaxacf.estimation.bayesian import van_trees_bound as van_trees_bound
    from jaxacf.estimation.bounds import Bound as Bound
    from jaxacf.estimation.bounds import cramer_rao_bound as cramer_rao_bound
    from jaxacf.estimation.checks import check_estimator as check_estimator
    from jaxacf.estimation.fits import maximum_a_posteriori as maximum_a_posteriori
    from jaxacf.estimation.fits import maximum_likelihood as maximum_likelihood
    from jaxacf.estimation.gaussian import GaussianModel as GaussianModel
    from jaxacf.estimation.information import Information as Information
    from jaxacf.estimation.information import expected_information as expected_information
    from jaxacf.estimation.information import observed_information as observed_information
    from jaxacf.estimation.information import score as score
    from jaxacf.estimation.orders import fit_arma_orders as fit_arma_orders
    from jaxacf.numerics.status import Status as Status
    from jaxacf.projection.density import acf_logpdf as acf_logpdf
    from jaxacf.projection.j_function import project as project
    from jaxacf.series.acf import autocorrelation as autocorrelation
    from jaxacf.series.arma import arma_acf as arma_acf
    from jaxacf.series.arma import arma_spectrum as arma_spectrum
    from jaxacf.series.arma import simulate_arma as simulate_arma
    from jaxacf.series.autoregression import ar_log_det as ar_log_det
    from jaxacf.series.autoregression import extend_acf as extend_acf
    from jaxacf.series.autoregression import levinson as levinson
    from jaxacf.series.likelihood import arma_logpdf as arma_logpdf
    from jaxacf.series.log_area import acf_to_lar as acf_to_lar
    from jaxacf.series.log_area import lar_to_acf as lar_to_acf

# Names load on first use, so `--help` needs no JAX and the core needs no file libraries.
_HOMES = {
    "Bound": "estimation.bounds",
    "FeatureTable": "batch.table",
    "GaussianModel": "estimation.gaussian",
    "Information": "estimation.information",
    "Status": "numerics.status",
    "acf_logpdf": "projection.density",
    "acf_to_lar": "series.log_area",
    "ar_log_det": "series.autoregression",
    "arma_acf": "series.arma",
    "arma_asymptotic_information": "estimation.arma_information",
    "arma_expected_information": "estimation.arma_information",
    "arma_logpdf": "series.likelihood",
    "arma_spectrum": "series.arma",
    "autocorrelation": "series.acf",
    "check_estimator": "estimation.checks",
    "cramer_rao_bound": "estimation.bounds",
    "expected_information": "estimation.information",
    "extend_acf": "series.autoregression",
    "extract": "batch.extraction",
    "fit_ar_least_squares": "estimation.autoregression",
    "fit_ar_yule_walker": "estimation.autoregression",
    "fit_arma": "estimation.arma_fit",
    "fit_arma_orders": "estimation.orders",
    "lar_to_acf": "series.log_area",
    "levinson": "series.autoregression",
    "maximum_a_posteriori": "estimation.fits",
    "maximum_likelihood": "estimation.fits",
    "observed_information": "estimation.information",
    "project": "projection.j_function",
    "read_features": "batch.storage",
    "score": "estimation.information",
    "simulate_arma": "series.arma",
    "van_trees_bound": "estimation.bayesian",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxacf' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxacf.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
