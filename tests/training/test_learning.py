import pytest

import lit_rl

pytestmark = pytest.mark.slow


def test_default_recipe_solves_reacher_compiled():
    run = lit_rl.fit("reacher.yaml")
    assert run.summary["compiled"]
    assert run.summary["solved_episode"] == 100
    assert lit_rl.evaluate(run).mean > 36


def test_default_recipe_solves_single_arm_reacher():
    assert lit_rl.fit("reacher.yaml", "env.arms=1").summary["solved_episode"] is not None
