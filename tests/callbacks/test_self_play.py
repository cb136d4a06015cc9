import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError
from lit_rl.cli import main
from lit_rl.evaluation.elo import compute_performance_rating
from tests.helpers import SMALL, get_scores, load_weights

SHORT_RUN = (
    *SMALL,
    "env.courts=4",
    "datamodule.schedule.env_steps=25",
    "callbacks.self_play.snapshot_steps=1000",
    "callbacks.self_play.swap_steps=100",
    "callbacks.self_play.rating_episodes=8",
)


class OpponentRecorder(Callback):
    head_weights = ()

    def __init__(self, env):
        self.env, OpponentRecorder.head_weights = env, []

    def on_train_batch_end(self, *_):
        OpponentRecorder.head_weights.append(self.env.opponent.network.state_dict()["1.head.weight"].clone())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    recorder = f"callbacks.recorder._target_={__name__}.OpponentRecorder"
    return lit_rl.fit(
        "tennis_competitive.yaml",
        *SHORT_RUN,
        recorder,
        max_steps=3500,
        run_dir=tmp_path_factory.mktemp("run"),
    )


def test_performance_rating_matches_closed_form():
    won, games = 75, 100
    expected = 1200 + 400 * math.log10((won + 0.5) / (games - won + 0.5))
    assert compute_performance_rating([1200] * games, [1] * won + [0] * (games - won)) == pytest.approx(
        expected, abs=0.01
    )
    assert compute_performance_rating([1000] * 5, [1] * 5) == pytest.approx(
        1000 + 400 * math.log10(11), abs=0.01
    )
    assert compute_performance_rating([1000, 900, 1100], [0.5, 1, 0]) == pytest.approx(1000, abs=0.01)


def test_opponents_are_sampled_from_all_snapshots(run):
    assert [rating.steps for rating in run.ratings] == [0, 1000, 2000, 3000, 3500]
    assert [run.path / rating.checkpoint for rating in run.ratings] == run.snapshots
    saved = [load_weights(run, rating.checkpoint)["actor.head.weight"] for rating in run.ratings]
    indices = [
        [head.equal(opponent) for head in saved].index(True) for opponent in OpponentRecorder.head_weights
    ]
    assert set(indices[:9]) == {0} and set(indices[20:]) >= {0, 1, 2}


def test_best_checkpoint_has_highest_elo_and_scores_are_match_results(run):
    best = max(run.ratings, key=lambda rating: rating.elo)
    torch.testing.assert_close(
        load_weights(run, "best.ckpt"), load_weights(run, best.checkpoint), atol=0, rtol=0
    )
    assert run.summary["elo"] == run.ratings[-1].elo
    assert set(get_scores(run)) == {0, 1}


def test_same_seed_reproduces_ratings_and_output_shows_win_rate_and_elo(run, capsys):
    assert (
        main(["fit", "--config", str(run.path / "config.yaml"), "run_dir=again", "callbacks.recorder=null"])
        == 0
    )
    assert lit_rl.Run("again").ratings == run.ratings
    out = capsys.readouterr().out
    assert "win rate 0." in out and "Elo" in out and "score" not in out


def test_evaluate_accepts_snapshot_or_run_as_opponent(run, capsys):
    assert lit_rl.evaluate(run).opponent == run.snapshots[2]
    against_itself = lit_rl.evaluate(
        run, "env.courts=200", episodes=1000, checkpoint="last", opponent=run.snapshots[-1]
    )
    assert against_itself.mean == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(1000))
    other = lit_rl.fit("tennis.yaml", *SMALL, "algorithm.networks=separate", max_steps=100)
    capsys.readouterr()
    assert main(["evaluate", str(run), "--opponent", str(other), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["won"], report["won"] + report["lost"]) == (sum(report["scores"]), 10)
    with pytest.raises(InputError, match="takes no opponent"):
        lit_rl.evaluate(other, opponent=run)


def test_incompatible_opponent_is_rejected(run, finished_run):
    with pytest.raises(
        InputError, match="takes 33 observations and gives 4 actions, and the env has 24 and 2"
    ):
        lit_rl.evaluate(run, opponent=finished_run)


def test_match_without_opponent_is_rejected_before_writing():
    with pytest.raises(InputError, match="needs an opponent"):
        lit_rl.fit("tennis.yaml", *SMALL, "env=tennis_match")
    assert not Path("runs").exists()
