import pytest

from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import find_recipe


@pytest.mark.parametrize(("override", "expected"), [("seed=1", 40), ("env.arms=1", 50), ("env=unity", 40)])
def test_reacher_makes_more_updates_with_one_arm(override, expected):
    config = compose_config(find_recipe("reacher.yaml"), [override])
    assert config["datamodule"]["schedule"]["updates"] == expected
