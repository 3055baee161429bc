"""Each example runs, and shows what it claims to."""

import runpy

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example from an empty folder, check its picture, and return its results."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(name, *, plots=True):
        results = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()
        printed = capsys.readouterr().out
        assert printed.isascii()  # so that any stdout can take it
        if plots:
            assert f"output/{name}.png" in printed
            assert plt.imread(tmp_path / "output" / f"{name}.png").std() > 0
        return results

    yield run
    plt.close("all")


def test_quantile_bands_cover_what_they_should_and_widen_with_the_noise(run):
    history, below, width = run("quantile_bands")
    assert history.engine == "compiled"
    np.testing.assert_allclose(below, [0.1, 0.5, 0.9], atol=0.03)
    assert width[-1] > 4 * width[0] > 0


def test_robust_losses_ignore_the_outliers(run):
    errors = run("robust_regression")
    assert errors["squared_error"] > 1 and errors["lmls"] < 0.15 and errors["tao"] < 0.05


def test_the_physics_informed_loss_finds_the_exact_solution(run):
    history, error = run("physics_informed")
    assert history.engine == "compiled" and error < 1e-2


def test_the_recurrent_network_adds_longer_numbers_than_it_saw(run):
    assert run("recurrent", plots=False) > 0.99


def test_the_convolutional_network_reads_digits(run):
    assert run("convolutional") > 0.96


def test_each_improvement_on_accumulated_bp_takes_fewer_epochs(run):
    histories = run("training_methods")
    assert [history.stop_reason for history in histories.values()] == ["tol"] * 5
    standard, accumulated, momentum, adaptive, both = (len(h.loss) for h in histories.values())
    assert max(standard, momentum, adaptive) < accumulated / 2
    assert both < min(momentum, adaptive)


def test_both_cures_fit_the_data_less_and_the_truth_more(run):
    errors = run("overfitting")
    on_data, from_truth = errors["no cure"]
    for cure in "early stopping", "cross-validated λ":
        assert errors[cure][0] > on_data and errors[cure][1] < from_truth / 2


def test_a_start_from_a_small_sample_gets_further_on_the_same_work(run):
    errors = run("small_sample_start")
    assert errors["start from a sample"] < errors["random start"] / 3
