"""Channel files as their tools write them: each gives the gains that were put in, or names its fault."""

import struct
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse, stats
from support import RARE

import airfed
from airfed.core.streams import Streams
from airfed.radio import gain_files
from airfed.radio.channels import CHANNELS
from airfed.radio.gains import Chunk
from airfed.radio.measured import load_recording

AXES = ["snapshot", "device", "port", "subcarrier"]
FORMATS = ["npy", "npz", "v6", "v7", "v7.3"]
MATLAB = FORMATS[2:]
PARTS = [("real", "f8"), ("imag", "f8")]


def rayleigh(*shape):
    return (np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)).astype("c8")


H = rayleigh(6, 3, 4, 5)


def cells(entries, shape=None):
    array = np.empty(len(entries), object)
    for place, entry in enumerate(entries):
        array[place] = entry
    return array.reshape(shape or (1, -1))


def as_in_matlab(array):
    """It has at least two axes, and no further ones of length one at the end."""
    array = np.atleast_2d(array)
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def add_hdf5(group, name, value):
    """Write as MATLAB 7.3 does: axes reversed, complex numbers as records, and cells as references."""

    def references(entries):
        hidden = group.file.require_group("#refs#")
        found = [add_hdf5(hidden, str(len(hidden)), entry).ref for entry in entries.flat]
        return np.array(found, h5py.ref_dtype).reshape(entries.shape).T

    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, entry in value.items():
            add_hdf5(node, field, entry)
    elif isinstance(value, str):
        node, kind = group.create_dataset(name, data=np.c_[[*map(ord, value)]].astype("u2")), "char"
    elif value.dtype.names:
        node, kind = group.create_group(name), "struct"
        for field in value.dtype.names:
            node[field] = references(value[field])
    elif value.dtype == object:
        node, kind = group.create_dataset(name, value.shape[::-1], h5py.ref_dtype), "cell"
        node[...] = references(value)
    else:
        data = as_in_matlab(value).T
        if data.dtype.kind == "c":
            data = np.array(data, "c16", order="C").view(PARTS)
        node, kind = group.create_dataset(name, data=data), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def write(form, **variables):
    # A file that is written twice within one tick of the clock could look unchanged.
    load_recording.cache_clear()
    path = Path(f"h.{'mat' if form in MATLAB else form}")
    if form == "npy":
        np.save(path, *variables.values())
    elif form == "npz":
        np.savez_compressed(path, **variables)
    elif form == "v7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                add_hdf5(file, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    else:
        shaped = {
            name: as_in_matlab(value) if isinstance(value, np.ndarray) else value
            for name, value in variables.items()
        }
        io.savemat(path, shaped, do_compression=form == "v7")
    return path


def read(path, axes, normalise=False, **more):
    table = {"kind": "file", "path": str(path), "axes": axes, "normalise": normalise}
    return CHANNELS.make(table | more)


def gains_of(path, axes, **more):
    return read(path, axes, **more)._recording.gains


def refusal(path, axes, **more):
    channel = {"kind": "file", "path": str(path), "axes": axes} | more
    link = {"kind": "over-the-air", "max_power": "0 dBm", "subcarriers": 5, "channel": channel}
    with pytest.raises(airfed.InputError) as caught:
        airfed.measure_link({"data": {"kind": "mnist-5k", "devices": 3}, "link": link}, symbols=1)
    return str(caught.value)


@settings(max_examples=150)
@given(
    form=st.sampled_from(FORMATS),
    names=st.lists(st.sampled_from(AXES), min_size=1, unique=True),
    in_parts=st.booleans(),
    ones=st.lists(st.integers(0, 7), max_size=3),
    names_the_ones=st.booleans(),
)
def test_any_layout_in_any_format_gives_the_gains_that_were_saved(
    form, names, in_parts, ones, names_the_ones
):
    expected = H[tuple(slice(None if axis in names else 1) for axis in AXES)]
    array = np.moveaxis(expected, [AXES.index(name) for name in names], range(len(names))).squeeze()
    axes = list(names)
    if in_parts:
        array = np.stack([array.real, array.imag], axis=1)
        axes.insert(1, "real-imag")
    for place in ones:
        place = min(place, array.ndim)
        array = np.expand_dims(array, place)
        axes.insert(place, "first")
    if form in MATLAB and array.ndim == 1:
        axes.insert(0, "first")
    if not names_the_ones:
        axes = [name for name in axes if name != "first"]

    np.testing.assert_array_equal(gains_of(write(form, h=array), axes), expected)


def test_a_file_that_matlab_itself_wrote_in_version_7_3_is_read_like_its_twin():
    folder = Path(io.__file__).parent / "matlab/tests/data"
    if not folder.exists():
        pytest.skip("This SciPy comes without its tests.")

    for name in (
        "testhdf5_7.4_GLNX86",
        "testdouble_7.4_GLNX86",
        "testdouble_6.1_SOL2",
        "testdouble_4.2c_SOL2",
    ):
        array = gain_files.read_array(folder / f"{name}.mat", None)
        np.testing.assert_allclose(array, [np.arange(9) * np.pi / 4])


def test_a_scene_of_sionna_rt_is_one_snapshot_that_every_symbol_meets():
    response = H[0].reshape(1, 1, 3, 4, 1, 5)
    channel = read(write("npy", h=response), ["device", "port", "subcarrier"])

    drawn = channel.draw(Chunk(Streams(0).key(), range(7), np.array([2, 0]), 5)).as_complex()

    amplitudes = np.sqrt(channel.path_gains(np.array([2, 0])))[:, None, None]
    np.testing.assert_allclose(drawn * amplitudes, np.broadcast_to(H[0, [2, 0]], (7, 2, 4, 5)), rtol=1e-5)


def test_an_axis_is_cut_to_its_first_entry_or_pooled_with_the_snapshots():
    path = write("npy", h=H)

    first = gains_of(path, ["snapshot", "device", "first", "subcarrier"])
    pooled = gains_of(path, ["snapshot", "device", "snapshot", "subcarrier"])

    np.testing.assert_array_equal(first, H[:, :, :1])
    np.testing.assert_array_equal(pooled[:, :, 0], [H[s, :, p] for s, p in np.ndindex(6, 4)])


def test_integer_parts_and_records_of_two_parts_are_joined():
    parts = np.array([[3, -4], [30_000, 30_000]], "i2")

    from_axis = gains_of(write("npy", h=parts), ["snapshot", "real-imag"])
    from_records = gains_of(write("npy", h=parts.astype(float).view(PARTS)), ["snapshot"])

    assert from_axis.ravel().tolist() == from_records.ravel().tolist() == [3 - 4j, 30_000 + 30_000j]


@pytest.mark.parametrize("form", MATLAB)
def test_structs_and_cells_are_followed_and_stacked(form):
    by_device = list(H.transpose(1, 0, 2, 3))
    users = np.empty((1, 3), [("channel", object), ("name", object)])
    users["channel"], users["name"] = cells(by_device), "phone"
    path = write(
        form,
        scene={"note": "indoors", "uplink": {"H": H}},
        row=cells(by_device),
        grid=cells(list(H.reshape(18, 4, 5)), (6, 3)),
        users=users,
        DeepMIMO_dataset=cells([{"user": cells([{"channel": h, "loc": np.ones(3)} for h in by_device])}] * 2),
    )
    device_first = ["device", "snapshot", "port", "subcarrier"]

    for variable, axes in {
        "scene.uplink.H": AXES,
        "scene.uplink": AXES,
        "row": device_first,
        "grid": AXES,
        "users.channel": device_first,
        "DeepMIMO_dataset.user.channel": ["first", *device_first],
    }.items():
        np.testing.assert_array_equal(gains_of(path, axes, variable=variable), H, err_msg=variable)


def test_an_object_in_a_saved_workspace_does_not_hide_the_gains():
    path = write("v7", H=H)
    flags, name = struct.pack("<IIII", 6, 8, 17, 0), struct.pack("<HH4s", 1, 1, b"c")
    packed = zlib.compress(struct.pack("<II", 14, len(flags + name)) + flags + name)
    saved = path.read_bytes()
    path.write_bytes(saved[:128] + struct.pack("<II", 15, len(packed)) + packed + saved[128:])

    np.testing.assert_array_equal(gains_of(path, AXES, variable="H"), H)
    path.write_bytes(saved[:128] + struct.pack("<II", 15, len(packed)) + packed)
    assert "not inside an object" in refusal(path, AXES)


@pytest.mark.parametrize("form", MATLAB)
@pytest.mark.parametrize(
    ("variables", "variable", "cause"),
    [
        ({"a": H, "b": H}, None, "Choose from: a, b."),
        ({"s": {"H": H, "f": H}}, None, "Choose from: s.H, s.f."),
        ({"s": {"gains": H, "f": H}}, "s.gain", 'Did you mean "s.gains"?'),
        ({"s": {}}, None, "plain"),
        ({"H": H}, "H.real", 'goes past "H"'),
        ({"c": cells([H, H[:2]])}, None, "shapes (6, 3, 4, 5) and (2, 3, 4, 5)"),
        ({"c": cells([H, H])}, None, "(2, 6, 3, 4, 5), with the axes of any cells"),
        ({"note": "indoors"}, None, "where complex gains belong"),
    ],
)
def test_a_matlab_file_that_is_not_clear_tells_what_it_holds(form, variables, variable, cause):
    assert cause in refusal(write(form, **variables), AXES, variable=variable)


@pytest.mark.parametrize(
    ("array", "axes", "more", "cause"),
    [
        (np.ones((9, 4, 2)), ["snapshot", "port"], {}, 'name it "real-imag"'),
        (np.ones((9, 4)), ["snapshot", "port"], {}, "stored apart"),
        (np.ones((9, 4)), ["snapshot", "real-imag"], {}, "length 4, not 2"),
        (H[:2, 0, 0], ["real-imag", "snapshot"], {}, "complex already"),
        (
            H[:1, :, :1],
            ["device", "port", "subcarrier"],
            {},
            "Name all 4 in their order, or only the 2 longer",
        ),
        (H, ["port", "port", "snapshot", "device"], {}, '"port" twice'),
        (H, ["first"] * 4, {}, "at least one of"),
        (H[:, :1], AXES, {}, 'name that axis "first"'),
        (H[:0], AXES, {}, "holds no gains"),
        (np.array(["1+2j"]), ["snapshot"], {}, "holds text"),
        (1e-60 * H.astype(complex), AXES, {"normalise": False}, "single precision"),
        (H * np.array([1, 1e-20, 1])[:, None, None], AXES, {}, "index 1 a path gain of -39"),
        (H * np.array([1, 0, 0])[:, None, None], AXES, {}, "only zeros for 2 of the devices"),
        (H[0, 0], ["port", "subcarrier"], {}, "all devices would fade alike"),
        (H[:1, 0], ["snapshot", "port", "subcarrier"], {}, "all devices would fade alike"),
        (H, AXES, {"variable": "H"}, "holds one array"),
        (H[:, :, 0], ["snapshot", "device", "subcarrier", "port"], {}, "Name all 3"),
        (H, AXES, {"normalise": 1}, 'must be true, false, "each-device"'),
        (H[:, 0], ["snapshot", "port", "subcarrier"], {"normalise": "each-device"}, 'needs "device"'),
        (H[:, 0, 0, 0], ["snapshot"], {"normalise": "each-snapshot"}, "no fading"),
        (H[:, 0, :, 0], ["snapshot", "port"], {"normalise": "each-snapshot", "use_ports": 1}, "no fading"),
    ],
)
def test_an_array_that_does_not_fit_its_settings_names_the_cure(array, axes, more, cause):
    assert cause in refusal(write("npy", h=array), axes, **more)


def test_a_sparse_matrix_is_refused_at_any_depth():
    matrix = sparse.csc_matrix(H[0, 0])

    assert "sparse matrix" in refusal(write("v7", h=matrix), AXES)
    assert "sparse matrix" in refusal(write("v7", s={"h": matrix}), AXES)


class Tripwire:
    def __reduce__(self):
        return Path.touch, (Path("loaded"),)


@pytest.mark.parametrize("form", ["npy", "npz"])
def test_a_pickle_is_never_loaded(form):
    assert "pickled" in refusal(write(form, h=cells([Tripwire()])), AXES)
    assert not Path("loaded").exists()


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("share", [0, 0.1, 0.6])
def test_a_file_that_was_cut_short_is_refused(form, share):
    path = write(form, h=H)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])

    assert "cannot be read" in refusal(path, AXES)


def test_a_file_past_the_limit_is_refused_from_its_header():
    """None of these files holds the numbers that it promises, so a reader that went on would fail."""
    with Path("h.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<c8", "fortran_order": False, "shape": (2**40,)}
        )
    with zipfile.ZipFile("h.npz", "w") as archive:
        archive.write("h.npy")
    with h5py.File(write("v7.3"), "r+") as file:
        file.create_dataset("huge", (2**20, 2**20), PARTS, chunks=(8, 8))
        entry = file.create_dataset("#refs#/a", (2**10, 2**10), PARTS, chunks=(8, 8))
        file["many"] = np.array([[entry.ref] * 2**10], h5py.ref_dtype)
        file["many"].attrs["MATLAB_class"] = np.bytes_("cell")

    for path, variable in (("h.npy", None), ("h.npz", None), ("h.mat", "huge"), ("h.mat", "many")):
        assert "past the limit of 67,108,864" in refusal(path, AXES, variable=variable)


@pytest.mark.parametrize("form", ["v6", "v7"])
def test_an_older_matlab_file_past_a_limit_is_not_loaded(form, monkeypatch):
    path = write(form, plain=H, nested={"h": H})
    monkeypatch.setattr(gain_files, "MAX_GAINS", H.size - 1)
    assert "360 gains, past the limit" in refusal(path, AXES, variable="nested")

    monkeypatch.setattr(io.matlab, "loadmat", None)
    assert "360 gains, past the limit" in refusal(path, AXES, variable="plain")

    monkeypatch.setattr(gain_files, "MAX_BYTES", 1_000)
    assert "past the limit of 1,000 bytes" in refusal(path, AXES, variable="nested")


FADING = rayleigh(400, 4, 2, 16)
FADING /= np.sqrt(np.mean(np.abs(FADING) ** 2, axis=(0, 2, 3), keepdims=True))
LOSSES = np.array([1e-8, 1e-9, 1e-10, 1e-11])
TRACED = FADING * np.sqrt(LOSSES)[:, None, None]


def measured(gains, axes=AXES, link=None, **channel):
    """Return what four devices with 16 subcarriers measure on these gains."""
    channel |= {"kind": "file", "path": str(write("npy", h=gains)), "axes": axes}
    link = {"kind": "broadband", "max_power": "20 dBm", "subcarriers": 16, "channel": channel} | (link or {})
    experiment = {"data": {"kind": "mnist-5k", "devices": 4}, "link": link}
    table = airfed.measure_link(experiment, symbols=1, updates="gaussian", threads=1, progress=False)
    return table.iloc[0][["aggregation_error", "truncated_share"]].to_dict()


def path_loss(gains):
    return {"path_loss": {"gains": [f"{10 * np.log10(gain)} dB" for gain in gains]}}


@pytest.mark.parametrize(
    "link",
    [
        {"kind": "broadband"},
        {"kind": "over-the-air", "knowledge": 0.9},
        {"kind": "digital"},
        {"kind": "optimal-power"},
        {"scheduling": {"kind": "best", "count": 2}},
        {"server": {"antennas": 2}, "coherence": "round", "sounding": {"every": 100, "pilot_snr": "10 dB"}},
    ],
)
def test_a_files_path_loss_acts_as_that_of_the_link_does(link):
    link = link | {"noise_power": "-110 dBm"}

    expected = measured(FADING, link=link | path_loss(LOSSES))

    assert measured(TRACED, link=link, normalise=False) == pytest.approx(expected, rel=1e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("normalise", "given", "kept"),
    [(True, [1e-9], 1e-9 * LOSSES / LOSSES.mean()), ("each-device", LOSSES[::-1], LOSSES[::-1])],
)
def test_what_normalise_keeps_of_the_path_loss_is_multiplied_by_that_of_the_link(normalise, given, kept):
    noise = {"noise_power": "-110 dBm"}

    expected = measured(FADING, link=noise | path_loss(kept))

    found = measured(TRACED, link=noise | path_loss(given), normalise=normalise)
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("normalise", [True, False, "each-device"])
def test_the_threshold_truncates_the_share_of_rayleighs_law_at_any_path_loss(normalise):
    share = measured(TRACED, normalise=normalise, use_ports=1)["truncated_share"]

    # Binomial over the file's 25,600 gains. Doubling the interval covers the draws among them.
    rayleighs = 1 - np.exp(-(0.3**2))
    assert share == pytest.approx(
        rayleighs, abs=2 * (stats.binom.isf(RARE, 25_600, rayleighs) / 25_600 - rayleighs)
    )


@pytest.mark.parametrize("normalise", [True, False, "each-device", "each-snapshot"])
@pytest.mark.parametrize("unused", [1e3, 0, np.nan])
def test_devices_ports_and_subcarriers_that_are_not_used_have_no_effect(normalise, unused):
    used = TRACED * 1e4
    whole = np.full((400, 7, 3, 40), unused, complex)
    whole[:, :4, ::2, :16] = used

    assert measured(whole, normalise=normalise, use_ports=2) == measured(used, normalise=normalise)


def test_a_trace_is_not_scaled_by_devices_that_are_not_used():
    np.save("h.npy", np.array([1, 1j, 30, 30])[None] * np.ones((5, 1)))
    channel = {"kind": "file", "path": "h.npy", "axes": ["snapshot", "device"]}
    link = {"kind": "broadband", "max_power": "0 dBm", "channel": channel}

    trace = airfed.trace({"data": {"kind": "mnist-5k", "devices": 2}, "link": link}, symbols=1)

    np.testing.assert_allclose(np.abs(trace.gains), 1, rtol=1e-6)


def test_even_a_few_snapshots_at_different_distances_are_refused():
    np.save("h.npy", rayleigh(4, 64) * np.array([1, 0.01, 0.01, 0.01])[:, None])

    with pytest.raises(airfed.InputError, match="take 75% of a device's snapshots"):
        CHANNELS.make({"kind": "file", "path": "h.npy", "axes": ["snapshot", "subcarrier"]}).check(2, 64, 0.3)


def test_a_snapshot_with_no_path_is_an_outage_and_does_not_scale_the_others():
    gains = np.array([[2, 0], [2j, 0], [-2, 1j], [2, 0]])
    chunk = Chunk(Streams(0).key(), range(100), np.arange(2), 1)

    channel = read(write("npy", h=gains), ["snapshot", "device"], normalise=True)

    assert channel.path_gains(np.arange(2)) == pytest.approx([4 / 2.5, 1 / 2.5])
    assert set(channel.draw(chunk).as_complex()[:, 1].ravel().tolist()) == {0, 1j}


def test_each_snapshot_is_scaled_by_itself():
    gains = np.array([[3, 4j], [6e-5, 8e-5j], [0, 0]])
    chunk = Chunk(Streams(0).key(), range(100), np.arange(1), 2)

    drawn = (
        read(write("npy", h=gains), ["snapshot", "subcarrier"], "each-snapshot")
        .draw(chunk)
        .as_complex()[:, 0, 0]
    )

    np.testing.assert_allclose(drawn[drawn.any(axis=1)] / [0.6, 0.8j], np.sqrt(2), rtol=1e-6)
    assert not drawn.all()


IN_A_CELL = np.sqrt(np.linspace(0.001, 1, 400)) ** -1.5
"""The amplitudes of users that fill a disc, at a path-loss exponent of 3."""


@pytest.mark.parametrize(
    ("gains", "axes"),
    [
        (FADING[:, 0] * IN_A_CELL[:, None, None], ["snapshot", "port", "subcarrier"]),
        (FADING[:20, 0] * np.logspace(0, -2, 20)[:, None, None], ["snapshot", "port", "subcarrier"]),
        (FADING * np.c_[np.ones((400, 3)), IN_A_CELL][..., None, None], AXES),
    ],
    ids=["users", "a short route", "one device moves"],
)
def test_snapshots_at_different_distances_are_refused_and_each_fix_works(gains, axes):
    for normalise in (True, False):
        with pytest.raises(airfed.InputError, match="path loss that changes between snapshots"):
            measured(gains, axes, normalise=normalise)

    assert measured(gains, axes, normalise="each-snapshot")["truncated_share"] < 0.1
    assert measured(gains, axes, {"threshold": 0.01})["truncated_share"] < 0.1
    assert measured(gains, axes, {"kind": "digital", "port_rule": "strongest"})["aggregation_error"] < 1


@pytest.mark.parametrize("shape", [(2, 1_000), (3, 4), (10, 1_000), (50, 200), (5_000, 4)])
@pytest.mark.parametrize("threshold", [0.3, 3])
def test_flat_rayleigh_fading_is_not_taken_for_path_loss(shape, threshold):
    channel = read(write("npy", h=rayleigh(*shape)), ["snapshot", "device"], normalise=True)

    channel.check(shape[1], 64, threshold)


def test_a_run_on_a_file_with_path_loss_is_that_on_its_fading_with_the_same_loss(tiny):
    def rows(gains, changes, normalise):
        path = write("npy", h=gains)
        channel = {"kind": "file", "path": str(path), "axes": AXES, "normalise": normalise}
        link = {"kind": "broadband", "max_power": "20 dBm", "subcarriers": 16, "channel": channel} | changes
        [run] = airfed.run(tiny, {"link": link, "data.devices": 2, "rounds": 1}, progress=False).runs
        return {name: run.rows[0][name] for name in ("aggregation_error", "energy_j")}

    expected = rows(FADING, path_loss(1e-6 * np.array([20, 2]) / 11), "each-device")

    assert rows(TRACED, path_loss([1e-6]), True) == pytest.approx(expected, rel=1e-3)
