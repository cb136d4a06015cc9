import numpy as np
import pytest
import torch

from lit_rl import InputError
from lit_rl.data.layout import DTYPES, Field, RowLayout, get_batch_fields
from lit_rl.specs import ActionSpec, EnvSpec, ObservationSpec
from lit_rl.utils.nested import list_leaves, map_leaves
from tests.helpers import make_replay


@pytest.mark.parametrize("seed", range(20))
def test_arbitrary_fields_round_trip_through_pack_and_split(seed):
    rng = np.random.default_rng(seed)

    def make_field():
        return Field(tuple(rng.integers(1, 4, rng.integers(4)).tolist()), str(rng.choice(DTYPES)))

    def make_column(field):
        values = rng.integers(-(2**31), 2**31, (12, *field.shape))
        return values % 2 == 0 if field.dtype == "bool" else values.astype(field.dtype)

    fields = {name: make_field() for name in "abcd"} | {"action": Field((2,))}
    fields["nested"] = {"x": make_field(), "y": make_field()}
    layout, columns, order = RowLayout(fields), map_leaves(make_column, fields), rng.permutation(12)
    rows = torch.from_numpy(layout.pack(columns)).index_select(0, torch.from_numpy(order))
    batches = layout.unpack_batches(rows.view(6, 2, -1), batch_size=2)
    for actual, column in zip(list_leaves(batches), list_leaves(columns), strict=True):
        np.testing.assert_array_equal(actual.numpy(), column[order.reshape(3, 4)], strict=True)


def test_image_uses_one_byte_per_value():
    observations = ObservationSpec("camera", (3, 84, 84), "uint8", "image"), ObservationSpec("speed", (2,))
    layout = RowLayout(get_batch_fields(EnvSpec(observations, ActionSpec(1))))
    assert layout.row_bytes == 2 * 3 * 84 * 84 + 4 * (2 * 2 + 1 + 3)


def test_flat_rows_contain_only_batch_fields():
    assert RowLayout(get_batch_fields(EnvSpec.from_sizes(33, 4))).width == 2 * 33 + 4 + 3


def test_resume_rejects_different_row_layout():
    with pytest.raises(InputError, match="saved rows have the fields"):
        make_replay(sizes=(1, 3)).load_rank_state(make_replay(sizes=(2, 1)).rank_state())
