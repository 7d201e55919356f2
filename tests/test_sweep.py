import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import LocalCluster

from benchmarks import report, studies, sweep
from benchmarks.studies import Experiment

TINY = dict(cloning_steps=10, inverse_updates=1, eval_episodes=1, final_eval_episodes=2)


def test_a_failed_experiment_loses_nothing_and_rows_of_other_code_are_rerun(tmp_path, monkeypatch):
    monkeypatch.setitem(studies.VARIANTS, "tiny", TINY)
    good, bad = (Experiment(env, "gail", "tiny", 1, 0) for env in ("Lander-v0", "No-v0"))
    path = tmp_path / "scores.csv"
    with ThreadPoolExecutor(1) as executor:
        assert sweep.run_experiments([bad, good], executor, path, None) == [bad]
    assert sweep.select_pending([bad, good], path) == [bad]
    monkeypatch.setattr(studies, "hash_source", lambda: "changed")
    assert sweep.select_pending([bad, good], path) == [bad, good]
    monkeypatch.setattr(sweep, "PUBLISHED", path)
    assert sweep.select_pending([bad, good], path) == [bad]


def test_each_ablation_changes_the_policy(monkeypatch):
    weights = set()
    for name, variant in [("tiny", {}), *studies.ABLATIONS.items()]:
        settings = TINY | dict(steps_per_epoch=150, hidden=(8,), batch_size=16)
        monkeypatch.setitem(studies.VARIANTS, name, settings | variant)
        experiment = Experiment("InvertedPendulum-v5", "eril", name, 1, 300)
        agent, _ = studies.train_imitator(experiment, None)
        weights.add(agent.policy.net.params.tobytes())
    assert len(weights) == 1 + len(studies.ABLATIONS)


def test_a_lost_dask_scheduler_gets_a_message(tmp_path, monkeypatch):
    wait = sweep.as_completed
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.setattr(sweep, "as_completed", lambda jobs: cluster.close() or wait(jobs, 30))
        flags = ["four", "--seeds", "0", "--out", str(tmp_path)]
        with pytest.raises(SystemExit, match="experiments failed|lost the Dask scheduler"):
            sweep.main([*flags, "--dask", cluster.scheduler_address])


def test_a_dask_cluster_gives_the_same_row_as_local_processes(tmp_path, monkeypatch):
    monkeypatch.setitem(studies.STUDIES, "tiny", [Experiment("Lander-v0", "gail", steps=20)])
    flags = ["tiny", "--seeds", "0", "--workers", "1", "--out"]
    sweep.main([*flags, str(tmp_path / "local")])
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        sweep.main([*flags, str(tmp_path / "dask"), "--dask", cluster.scheduler_address])
        assert cluster.scheduler.n_tasks == 1
    local, dask = (sweep.read_rows(tmp_path / name / "scores.csv") for name in ("local", "dask"))
    assert local == dask and len(local) == 1


@pytest.mark.parametrize("study", report.X_LABELS)
def test_a_figure_draws_the_mean_of_the_seeds(study):
    rows = {}
    for e in studies.list_experiments(study, None, [0, 1]):
        score = e.seed + e.steps / 1e6 + e.episodes / 1000
        if e.env == "Ant-v5":
            curve = json.dumps([score] * 11)
            rows[e] = {"score": str(score), "bc_score": "0.25", "curve": curve, "steps": e.steps}
    ax = report.plots.figure()[1]
    report.draw_panel(ax, study, rows)
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    expected = {"fig1": [0.601, 0.604, 0.611, 0.625], "fig2": [0.53, 0.545, 0.625], "curves": 0.604}
    assert np.allclose(lines["GAIL"], expected[study]) and np.allclose(lines["BC"], 0.25)
