"""The state tree, and its way through a checkpoint."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from airfed.links.state import DeviceTable, State, as_arrays, from_arrays
from airfed.store import checkpoint_files
from airfed.store.state import Checkpoint

CPU = torch.device("cpu")


def through_a_file(state):
    content = checkpoint_files.as_bytes(Checkpoint(1, {}, as_arrays(state), 0.5))
    return from_arrays(checkpoint_files.from_bytes(content, 1).state, CPU)


def test_names_order_and_types_come_back():
    names = ["z", 10, "10", ("b", 1), "a/b", "=10", "x#rows", "", "größe", "model/m", "order"]
    state = State({name: place for place, name in enumerate(names)})
    state.at("cell/0").at("uplink")["turned"] = torch.arange(6.0).view(2, 3).T
    state["flag"] = True

    restored = through_a_file(state)

    assert list(restored) == list(state) and [restored[name] for name in names] == list(range(len(names)))
    for one in (state, restored):
        turned = one["cell/0"]["uplink"]["turned"]
        assert turned.tolist() == [[0, 3], [1, 4], [2, 5]] and turned.is_contiguous()
        assert (type(one["z"]), one["z"].shape, one["flag"].dtype) == (np.ndarray, (), bool)


@given(st.lists(st.lists(st.integers(0, 30), unique=True), max_size=8), st.booleans())
def test_a_table_is_a_dictionary_of_rows_even_across_checkpoints(groups, uses_tensors):
    convert = torch.as_tensor if uses_tensors else np.asarray
    state, expected = State(), {}

    for turn, group in enumerate(groups):
        rows = np.array([[turn, device] for device in group], float).reshape(-1, 2)
        state.table("rows").write(np.array(group, int), convert(rows))
        expected |= zip(group, rows.tolist(), strict=True)
        state = through_a_file(state) if turn % 3 == 2 else state

    found = state.table("rows").read(np.arange(31), convert(np.full(2, -1.0)))
    assert found.tolist() == [expected.get(device, [-1, -1]) for device in range(31)]
    assert torch.is_tensor(found) == uses_tensors


def test_a_table_holds_only_the_devices_that_were_written_and_changes_them_in_place():
    state = State()
    state.table("controls").write(np.array([9_999, 5]), torch.ones(2, 100))
    before = as_arrays(state)

    state.table("controls").write(np.array([5]), torch.zeros(1, 100))

    assert before["controls#rows#tensor"].sum(1).tolist() == [100, 0]


def test_setdefault_returns_what_is_stored():
    state = State()

    for _ in range(3):
        state.setdefault("count", np.zeros(1))[0] += 1

    assert state["count"] == 3


def test_the_state_shares_no_memory_with_its_callers_or_its_checkpoint():
    value, state = torch.zeros(2), State()
    state["first"] = state["second"] = value
    state.table("rows").write(np.array([0]), value[None])
    arrays = as_arrays(state)
    restored = from_arrays(arrays, CPU)

    value += 1
    state["first"].add_(2)
    state.table("rows").read(np.array([0]), value).add_(3)
    restored["second"].add_(4)

    assert [array.sum() for array in arrays.values()] == [4, 0, 0, 0]


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda state: state.update(word="no"), "real numbers"),
        (lambda state: state.update(gain=torch.ones(1, dtype=torch.complex64)), "real numbers"),
        (lambda state: state.update(half=torch.ones(1, dtype=torch.bfloat16)), "real numbers"),
        (lambda state: state.update({0.5: 1}), "named by texts"),
        (lambda state: (state.table("x"), state.at("x")), "already names"),
        (lambda state: [state.table("x").write([0], [value]) for value in (1, 0.9)], "would round"),
        (lambda state: DeviceTable().write(np.arange(2), np.ones(3)), r"shape \(2,\)"),
    ],
)
def test_what_a_checkpoint_could_not_give_back_is_refused(act, cause):
    with pytest.raises(ValueError, match=cause):
        act(State())
