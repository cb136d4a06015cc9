"""Runs the files and commands of `docs/guides.md` verbatim."""

import re
import shlex
import sys
from pathlib import Path

from lit_rl import Run
from lit_rl.cli import main
from lit_rl.experiments.variants import Variant
from tests.helpers import ROOT, SMALL

GUIDES, *LINKED = (
    (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    for name in ("guides", "extending", "gymnasium")
)
MODULES = "my_algorithms", "my_callbacks", "my_envs"


def test_researcher_guide_example_trains(monkeypatch):
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", "".join([GUIDES, *LINKED]), re.DOTALL):
        Path(name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    [command] = re.findall(r"python -m lit_rl (fit --config huber.*)", GUIDES)
    try:
        assert main([*shlex.split(command), *SMALL, "max_steps=300", "run_dir=run"]) == 0
    finally:
        for name in MODULES:
            sys.modules.pop(name, None)
    assert [row.length for row in Run("run").episodes] == [50] * 6 and Run("run").summary["updates"] > 0
    baseline = Variant("td3", "td3.yaml", ()).config
    assert (baseline["algorithm"]["_target_"], baseline["env"]["id"]) == (
        "lit_rl.algorithms.TD3",
        "my_envs.Homing",
    )
