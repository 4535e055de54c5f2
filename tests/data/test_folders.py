"""`.npz` files and folders of images, as benchmarks and people lay them out."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import airfed
from airfed import InputError
from airfed.experiments.experiment import DATA

X = np.random.default_rng(0).normal(size=(12, 2, 3)).astype("f4")
Y = np.arange(12) % 2


def load(kind, path, **settings):
    return DATA.make({"kind": kind, "path": path} | settings).load()


def save(path, **arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)


def plain(path, x, y):
    save(path, x=x, y=y)


def pickled(path, x, y):
    save(path, data={"x": np.asfortranarray(x.astype(">f4")), "y": list(y)})


def as_objects(path, x, y):
    save(path, x=np.fromiter(x, object), y=np.array(["a", "b"], object)[y])


@pytest.mark.parametrize("write", [plain, pickled, as_objects])
def test_each_file_of_a_folder_is_a_client_in_natural_order(write):
    for name, rows in {"10": slice(8, 12), "2": slice(3, 8), "1": slice(3)}.items():
        write(f"sites/train/train_{name}.npz", X[rows], Y[rows])
        write(f"sites/test/{name}.npz", -X[rows], Y[rows])
    Path("sites/train/._1.npz").write_text("from macOS")
    Path("sites/train/notes.txt").write_text("")

    data = DATA.make({"kind": "npz", "path": "sites"})

    dataset = data.load()
    assert (data.devices, list(map(len, dataset.shares))) == (3, [3, 5, 4])
    assert np.array_equal(dataset.train.inputs, X) and np.array_equal(dataset.test.inputs, -X)
    assert np.array_equal(dataset.train.targets, Y)


def test_the_layouts_of_a_training_and_a_test_set_are_one_data_set():
    save("keras.npz", x_train=X, y_train=Y, x_test=-X, y_test=Y)
    sets = {"train": X, "val": 2 * X, "test": -X}
    images = {f"{name}_images": x for name, x in sets.items()}
    save("medmnist.npz", **images, **{f"{name}_labels": Y[:, None].astype("u1") for name in sets})
    for name, x in sets.items():
        plain(f"apart/{name}.npz", x, Y)

    save("named/train.npz", x_train=X, y_train=Y)
    save("named/test.npz", x_test=-X, y_test=Y)

    found = [load("npz", path) for path in ("keras.npz", "medmnist.npz", "apart", "named")]
    found.append(load("npz", "apart/train.npz", test_path="apart/test.npz"))

    assert {dataset.digest for dataset in found} == {DATA.make(lambda: (X, Y, -X, Y)).load().digest}


def test_a_clients_file_may_hold_its_own_test_set():
    for client in "ab":
        save(f"sites/{client}.npz", x_train=X, y_train=Y, x_test=X[:2], y_test=Y[:2])

    dataset = load("npz", "sites")

    assert (list(map(len, dataset.shares)), len(dataset.test)) == ([12, 12], 4)


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"0": {"data": {"x": Runs()}}}, "pickled .*mkdir"),
        ({"0": {"arr_0": X, "arr_1": Y}}, 'client "0"|entries arr_0, arr_1'),
        ({"0": {"x": X, "y": Y}, "test": {"x": X, "y": Y}}, "test or validation files"),
        ({"0": {"x": X, "y": Y}, "server": {"x_test": X, "y_test": Y}}, "holds x_test, y_test"),
        ({"0_train": {"x": X, "y": Y}, "0_test": {"x": X, "y": Y}}, "test or validation files"),
        ({"0": {"x": X, "y": Y}, "1": {"x": X[:, 0], "y": Y}}, 'client "1"'),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(files, words):
    for name, arrays in files.items():
        save(f"sites/{name}.npz", **arrays)

    with pytest.raises(InputError, match=words):
        load("npz", "sites")

    assert not Path("ran").exists()


def test_a_test_file_among_the_clients_is_not_trained_on():
    for name in ("0", "1", "holdout"):
        plain(f"sites/{name}.npz", X, Y)

    with pytest.raises(InputError, match="inside the training set"):
        load("npz", "sites", test_path="sites/holdout.npz")


def test_a_second_test_set_is_refused():
    save("keras.npz", x_train=X, y_train=Y, x_test=-X, y_test=Y)
    plain("more.npz", X, Y)

    with pytest.raises(InputError, match="another inside its training set"):
        load("npz", "keras.npz", test_path="more.npz")


PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype="u1")


def draw(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def classes(root, names=("class 2", "class 10"), pixels=PIXELS):
    for shade, name in enumerate(names):
        for number in range(3):
            draw(f"{root}/{name}/{number}.png", Image.fromarray(pixels // (shade + 1)))


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0]])
def test_images_have_their_channels_first_and_their_folders_class(pixels):
    classes("pets", pixels=pixels)
    Path("pets/class 2/Thumbs.db").write_text("")
    Path("pets/.ipynb_checkpoints").mkdir()

    dataset = load("images", "pets")

    assert (len(dataset.train), set(dataset.test.targets)) == (4, {0, 1})
    for image, label in zip(dataset.train.inputs, dataset.train.targets, strict=True):
        np.testing.assert_allclose(
            np.moveaxis(image, 0, -1).squeeze(), pixels // (label + 1) / 255, rtol=1e-6
        )


def test_a_test_folder_shares_the_classes_though_it_lacks_one():
    classes("pets/Train", ["cat", "dog", "train"])
    classes("pets/test", ["dog"])

    dataset = load("images", "pets")

    assert (dataset.classes, dataset.test.targets.tolist()) == (3, [1, 1, 1])
    assert load("images", "pets/Train", test_path="pets/test").digest == dataset.digest


def test_every_way_to_store_a_picture_gives_what_a_viewer_shows():
    shown = np.where(PIXELS[..., :1] > 128, 255, PIXELS).astype("u1")
    image = Image.fromarray(shown)
    turned = Image.Exif()
    turned[0x0112] = 6
    is_white = (shown == 255).all(axis=2, keepdims=True)
    draw("pets/a/plain.BMP", image)
    draw("pets/a/palette.gif", image)
    draw("pets/b/turned.png", image.rotate(90, expand=True), exif=turned)
    draw("pets/b/clear.png", Image.fromarray(np.where(is_white, 0, np.dstack([shown, shown[..., :1] | 255]))))

    dataset = load("images", "pets", test_path="pets")

    np.testing.assert_allclose(dataset.train.inputs, [np.moveaxis(shown, -1, 0) / 255] * 4, rtol=1e-6)


def test_images_of_several_sizes_train_the_built_in_network_once_they_have_a_size():
    classes("pets", pixels=PIXELS[..., 0])
    draw("pets/class 2/large.jpg", Image.new("RGB", (50, 40), "grey"))
    data = {"kind": "images", "path": "pets", "devices": 2}

    with pytest.raises(InputError, match=r"large.jpg has \(40, 50\) pixels.*data\.size"):
        load("images", "pets")
    experiment = {"rounds": 1, "link": "ideal", "data": data | {"size": [28, 28]}}

    assert airfed.run(experiment, out="out", progress=False).runs[0].status == "completed"
    assert load("images", "pets", size=(2, 5)).input_shape == (1, 2, 5)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("pets/class 2/0.png").write_text("<html>"), "0.png cannot be read"),
        (lambda: draw("pets/class 2/deep.png", Image.new("I;16", (6, 4), 300)), "more than 8 bits"),
        (lambda: classes("pets/client 1"), "client 1 is taken for a class"),
        (lambda: Path("pets/empty").mkdir(), "empty is taken for a class"),
        (lambda: classes("pets", ["class 02"]), "alike_names"),
    ],
)
def test_a_folder_of_images_that_could_be_misread_is_refused(spoil, words):
    classes("pets")
    spoil()

    with pytest.raises(InputError, match=words):
        load("images", "pets")
