import json

import pytest
from support import PIXELS, numbers, write_idx

import airfed
from airfed.engine import driver, loop
from airfed.store import folder as store


def run_one(experiment, out="out", **overrides):
    return airfed.run(experiment, overrides, out=out, progress=False).runs[0]


def test_a_finished_run_is_not_trained_again(tiny, monkeypatch):
    first = run_one(tiny)
    monkeypatch.setattr(loop, "train", None)

    assert run_one(tiny).rows == first.rows


def test_raising_the_rounds_continues_a_run_to_the_same_bits(tiny):
    short = run_one(tiny, rounds=2)

    longer = run_one(tiny, rounds=6)

    assert longer.rows[:2] == short.rows and longer.folder != short.folder
    assert numbers(longer) == numbers(run_one(tiny, "direct", rounds=6))


def test_lowering_the_rounds_gives_the_shorter_run_and_keeps_the_longer(tiny):
    longer = run_one(tiny, rounds=4)

    shorter = run_one(tiny, rounds=3)

    assert numbers(shorter) == numbers(run_one(tiny, "direct", rounds=3))
    assert run_one(tiny, rounds=4).rows == longer.rows


@pytest.mark.parametrize("writes", range(1, 9))
def test_an_interruption_at_any_write_resumes_to_the_same_bits(tiny, monkeypatch, writes):
    expected = numbers(run_one(tiny, "direct"))
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    allowed, replace_file = iter(range(writes)), store.replace_file

    def interrupted(path, content):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace_file(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "replace_file", interrupted)
        run_one(tiny)

    assert numbers(run_one(tiny)) == expected


def test_the_number_of_threads_does_not_change_the_bits(tiny):
    changes = {"training.batch_size": 64, "data.devices": 5, "rounds": 2}
    one, three = (airfed.run(tiny, changes, out=str(n), threads=n).runs[0] for n in (1, 3))

    assert numbers(one) == numbers(three)


def test_compared_schemes_share_weights_partition_and_batches(tiny):
    over_the_air, ideal = run_one(tiny), run_one(tiny, link="ideal")

    assert over_the_air.rows[0]["train_loss"] == ideal.rows[0]["train_loss"]
    assert over_the_air.rows[1]["train_loss"] != ideal.rows[1]["train_loss"]


def test_data_count_by_content_and_not_by_path(tiny, tmp_path):
    def folder(path):
        return run_one(tiny, data={"kind": "mnist", "path": path, "devices": 2}, rounds=1).folder

    original = folder(write_idx(tmp_path / "a"))

    assert folder(write_idx(tmp_path / "b", packed=False)) == original
    assert folder(write_idx(tmp_path / "a", pixels=PIXELS // 2)) != original


@pytest.mark.parametrize("file", ["state-4.safetensors", "metrics.jsonl", "manifest.json", "settings.json"])
def test_a_damaged_run_is_set_aside_and_made_again(tiny, file):
    path = run_one(tiny).folder / file
    path.write_bytes(path.read_bytes()[:100])

    with pytest.warns(airfed.AirfedWarning, match="damaged"):
        again = run_one(tiny, rounds=6)

    assert numbers(again) == numbers(run_one(tiny, "direct", rounds=6))
    assert len(list(again.folder.parent.parent.glob(f"damaged/*/{file}"))) == 1


def test_a_later_format_is_refused_and_left_alone(tiny):
    manifest = run_one(tiny).folder / "manifest.json"
    manifest.write_text(json.dumps({"format": 99}))

    with pytest.raises(airfed.InputError, match=r"format 99.*Upgrade"):
        run_one(tiny)

    assert json.loads(manifest.read_text()) == {"format": 99}


def test_a_continued_run_holds_the_evaluations_of_a_fresh_one(tiny):
    run_one(tiny, rounds=3)

    assert numbers(run_one(tiny, rounds=6)) == numbers(run_one(tiny, "direct", rounds=6))


def test_a_finished_run_with_a_cut_checkpoint_keeps_its_metrics_and_says_so(tiny):
    first = run_one(tiny)
    (first.folder / "state-4.safetensors").write_bytes(b"cut")

    with pytest.warns(airfed.AirfedWarning, match="remove its folder"):
        again = run_one(tiny)

    assert again.rows == first.rows and again.versions["device"] == "cpu"
