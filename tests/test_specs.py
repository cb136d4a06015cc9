import io
from dataclasses import replace

import pytest
import torch

from lit_rl.specs import ActionSpec, EnvSpec, ObservationSpec

CAMERA = ObservationSpec("camera", (3, 8, 8), "uint8", "image")
RAYS, SPEED = ObservationSpec("rays", (2, 3)), ObservationSpec("speed", (2,))
SPEC = EnvSpec((RAYS, CAMERA, SPEED), ActionSpec(2, (3,), [[[-1, -1], [-2, 0]], [[1, 1], [2, 0]]]), 2)


def test_sizes_and_masks_are_derived():
    assert (SPEC.obs_size, SPEC.action_size) == (8, 3)
    assert {name: array.shape for name, array in SPEC.get_obs_arrays().items()} == {
        "vector": (8,),
        "camera": (3, 8, 8),
    }
    assert SPEC.action.make_default_mask().tolist() == [[1, 1, 1, 1, 1], [1, 0, 1, 1, 1]]
    assert EnvSpec.from_sizes(3, 2).action.make_default_mask() is None


def test_spec_survives_a_weights_only_load():
    torch.save(SPEC.to_dict(), file := io.BytesIO())
    assert EnvSpec.from_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True)) == SPEC


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": (RAYS, CAMERA)}, "takes 8 observations"),
        ({"observations": (SPEED, CAMERA, RAYS)}, "observes rays [2, 3], camera"),
        ({"observations": (RAYS, replace(CAMERA, shape=(1, 8, 8)), SPEED)}, "camera [1, 8, 8] uint8 image"),
        ({"observations": (ObservationSpec(None, (8,)),)}, "observes"),
        ({"action": replace(SPEC.action, discrete_branches=(4,))}, "discrete branches (3,)"),
        ({"action": ActionSpec(2, (3,))}, "action bounds"),
    ],
)
def test_incompatibility_is_named(changes, message):
    assert message in SPEC.find_incompatibility(replace(SPEC, **changes))


@pytest.mark.parametrize(
    "observations",
    [(replace(RAYS, name=""), CAMERA, replace(SPEED, name="")), (ObservationSpec(None, (8,)), CAMERA)],
)
def test_what_one_side_does_not_describe_is_not_compared(observations):
    assert SPEC.find_incompatibility(replace(SPEC, observations=observations)) is None
