import re
import shutil
import subprocess
import threading
import time
from pathlib import Path

import gymnasium
import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image, ImageSequence

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.envs.reacher import Reacher
from lit_rl.envs.tennis import Tennis
from lit_rl.envs.unity import Unity
from lit_rl.utils.threads import limit_torch_threads
from tests.experiments.test_compare import cells_of
from tests.fakes import make_build
from tests.helpers import ROOT, SMALL, TINY, get_scores, make_fake_run, posix_only


@pytest.fixture
def run(finished_run):
    return Run(shutil.copytree(finished_run, Path("my run")))


def read_frames(path):
    with Image.open(path) as video:
        return [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(video)]


def find_centroid(image, predicate):
    """The mean (column, row) of the pixels that satisfy `predicate`, or None if there are too few."""
    rows, columns = np.nonzero(predicate(*np.moveaxis(image.astype(int), 2, 0)))
    return (columns.mean(), rows.mean()) if len(rows) > 20 else None


def test_goal_is_rendered_at_its_position_and_green_only_when_rewarded():
    def render_goal(x, y):
        obs[26:29] = x, y, 0
        env.restore(obs)
        image = env.render()
        return find_centroid(image, lambda r, g, b: r > b + 40), find_centroid(
            image, lambda r, g, b: (g > b + 20) & (g > r + 40)
        )

    env = Reacher(arms=1)
    obs = env.reset().obs[0]
    (right, green), (left, _), (orange, rewarded) = (
        render_goal(8, -1),
        render_goal(-8, -1),
        render_goal(3, -13),
    )
    assert left[0] < 300 < 420 < right[0] and green is None
    assert orange is None and rewarded[1] > right[1] + 100  # the hand rests at y = -13


def test_ball_is_rendered_at_its_position():
    env = Tennis()
    env.courts["bodies"][0, 2, :2] = 4, 2
    first = find_centroid(env.render(), lambda r, g, b: (g > b + 70) & (g > r))
    env.reset()
    env.courts["bodies"][0, 2, :2] = -4, 5
    second = find_centroid(env.render(), lambda r, g, b: (g > b + 70) & (g > r))
    assert np.subtract(second, first) == pytest.approx([-8 * 27, -3 * 27], abs=1)


def test_evaluate_uses_one_thread_and_restores_thread_count(finished_run):
    thread_counts = []
    with limit_torch_threads(2):
        lit_rl.evaluate(
            finished_run, episodes=1, on_score=lambda _: thread_counts.append(torch.get_num_threads())
        )
        assert (thread_counts, torch.get_num_threads()) == ([1], 2)


def test_play_writes_gif_to_run_directory(run, capsys):
    assert main(["play", str(run), "--steps", "6"]) == 0
    assert capsys.readouterr().out == "Wrote my run/play.gif, from my run/best.ckpt\n"
    video = read_frames(run.path / "play.gif")
    assert len(video) == 6 and (video[0] != video[-1]).any()


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="no ffmpeg")
def test_mp4_has_every_frame(run):
    lit_rl.play(run, steps=7, output="-a: video.mp4")
    probe = [
        "ffprobe",
        "-v",
        "error",
        "-count_frames",
        "-show_entries",
        "stream=nb_read_frames,width",
        "-of",
        "csv=p=0",
    ]
    assert subprocess.check_output([*probe, "./-a: video.mp4"], text=True).strip() == "720,7"


def test_gymnasium_video_uses_env_frames():
    run = lit_rl.fit("pendulum.yaml", *SMALL, "callbacks.evaluation=null", max_steps=200)
    video = read_frames(lit_rl.play(run, steps=3).file)
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    env.reset()
    expected_frame = env.render().astype(int)
    assert (
        video[0].shape == expected_frame.shape
        and np.abs(video[0].mean((0, 1)) - expected_frame.mean((0, 1))).max() < 2
    )


class CustomUnity(Unity):
    pass


@pytest.mark.parametrize("target", ["lit_rl.envs.unity.Unity", f"{__name__}.CustomUnity"])
def test_play_launches_unity_player_with_graphics(run, target, tmp_path, monkeypatch):
    commands = []
    popen = subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen,
        "__init__",
        lambda self, argv, **kwargs: (commands.append(argv), popen(self, argv, **kwargs))[1],
    )
    build = make_build(tmp_path, "reacher")
    assert lit_rl.play(run, "env=unity", f"env._target_={target}", f"env.path={build}").file is None
    [argv] = [command for command in commands if str(command[0]) == str(build)]
    assert "-nographics" not in argv and "-batchmode" not in argv


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "a.avi"}, r"\.gif or \.mp4"),
        ({"steps": 10**6}, r"must be in \[1, 5000\]"),
        ({"output": "my run/best.ckpt/a.gif"}, "Failed to write"),
    ],
)
def test_play_rejects_invalid_options(run, options, message):
    with pytest.raises(InputError, match=message):
        lit_rl.play(run, **options)


def test_report_describes_run_and_its_command_reproduces_it(run, monkeypatch):
    text = lit_rl.report(run, episodes=1).file.read_text(encoding="utf-8")
    for expected in (
        *("# DDPG on Reacher", "observation size 33 and action size 4", "y = r + γ Q'(s', μ'(s'))"),
        *(
            "| algorithm.gamma | 0.92 |",
            "| env.arms | 2 |",
            "τ = 0.1",
            "no target actor",
            f"actor has {34 * 8 + 9 * 8 + 9 * 4} parameters",
        ),
        "`checkpoint_actor.pth` and `checkpoint_critic.pth`",
        *("**Not solved.** Trained for 3 episodes, 6,006 transitions", np.__version__),
        f"mean score {lit_rl.evaluate(run, episodes=1).mean:.2f}",
    ):
        assert expected in text
    assert [(run.path / name).exists() for name in re.findall(r"!\[.*\]\((.*)\)", text)] == [True, True]
    monkeypatch.chdir(run)
    assert main(re.findall("python -m lit_rl (.*)", text)[0].split()) == 0
    assert get_scores(Run("again")) == get_scores(Run("."))


def test_edited_report_is_never_overwritten(run):
    path = lit_rl.report(run, episodes=0).file
    lit_rl.report(run, episodes=0)
    path.write_text(edited := path.read_text(encoding="utf-8") + "\nMy conclusions.\n", encoding="utf-8")
    with pytest.raises(InputError, match="has been edited"):
        lit_rl.report(run, episodes=0)
    assert path.read_text(encoding="utf-8") == edited


def test_report_and_plots_are_written_to_new_output_directory(finished_run):
    assert lit_rl.report(finished_run, "new directory/", episodes=0).file == Path("new directory/report.md")
    assert [file.name for file in Path().iterdir()] == ["new directory"]


@pytest.mark.parametrize(
    ("name", "hint"), [("checkpoint_actor.pth", "import-actor"), ("best.ckpt", "--checkpoint")]
)
def test_weights_file_passed_as_run_gives_hint(finished_run, name, hint):
    with pytest.raises(InputError, match=hint):
        lit_rl.evaluate(finished_run.path / name)


def test_report_of_long_run_escapes_markup(finished_run):
    special_text = "<img src=x> | *a* `b` [c](d) $e$"
    run = make_fake_run(
        finished_run, "long", 0, np.linspace(0, 40, 100_000).tolist(), 75_000, f"init_from='{special_text}'"
    )
    text = lit_rl.report(run, episodes=0).file.read_text(encoding="utf-8")
    assert special_text in cells_of(text) and "**Solved at episode 75,000**" in text


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/stored_runs").glob("format_*")), ids=lambda path: path.name
)
def test_every_format_supports_play_report_and_compare(path):
    lit_rl.play(path, steps=2, output="video.gif")
    assert "2 episodes" in lit_rl.report(path, "report.md", episodes=0).file.read_text(encoding="utf-8")
    final = Run(path).evaluations[-1].mean if Run(path).evaluations else Run(path).episodes[-1].rolling_mean
    assert lit_rl.compare_runs([path]).rows[0].final_score == final


@posix_only
@pytest.mark.system
def test_notebook_cell_reruns_and_interrupt_saves_checkpoint(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "docs/examples/tour.ipynb", 4)
    training = notebook.cells[1]
    training.source = training.source.replace("max_episodes=10", f"*{TINY}, max_episodes=2")
    unlimited_source = training.source.replace("max_episodes=2", "max_episodes=None, run_dir='endless'")
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in (training.source, unlimited_source)]
    client = NotebookClient(notebook, timeout=300, allow_error_names=["Interrupted"], kernel_name="python3")

    def interrupt():
        while not (Path("endless/episodes.csv").exists() and Run("endless").episodes):
            time.sleep(0.05)
        client.km.provisioner.process.send_signal(2)

    threading.Thread(target=interrupt, daemon=True).start()
    client.execute()
    first, plot, video, _, second, stopped = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    for outputs in (first, second):  # the run directory line, then the progress display
        assert [output.output_type for output in outputs] == ["stream", "display_data"]
        assert outputs[1].data["text/plain"].startswith("episode 2 ")
    assert "image/png" in plot[0].data and "image/gif" in video[0].data
    assert len(list(Path("runs").iterdir())) == 2 and "saved in endless" in stopped[-1].evalue
    count = len(Run("endless").episodes) + 1
    assert len(lit_rl.resume("endless", max_episodes=count).episodes) == count
