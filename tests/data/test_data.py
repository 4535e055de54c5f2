import functools
import gzip
import hashlib
import http.server
import pickle
import tarfile
import threading
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LABELS, PIXELS, write_idx

import airfed
from airfed import InputError
from airfed.core import memory
from airfed.core.streams import Streams
from airfed.data.image_files import CIFAR_ARCHIVE, CIFAR_BATCHES, CIFAR_FILES, CIFAR_PYTHON_ARCHIVE
from airfed.data.images import Cifar10, FashionMnist, Mnist, Mnist5k
from airfed.data.partitions import Dirichlet, Iid, Shards, deal


def write_cifar(folder):
    records = np.random.default_rng(0).integers(10, size=(6, 8, 3073), dtype="u1")
    folder.mkdir(parents=True)
    for name, batch in zip(CIFAR_FILES, records, strict=True):
        (folder / name).write_bytes(batch.tobytes())
    return records


@pytest.mark.parametrize(("below", "packed"), [("", True), ("", False), ("raw", True), ("MNIST/raw", False)])
def test_mnist_is_read_from_any_usual_layout_and_standardised(tmp_path, below, packed):
    write_idx(tmp_path / "data" / below, packed)

    dataset = Mnist(path=tmp_path / "data").load()

    np.testing.assert_allclose(dataset.train.inputs[:, 0], (PIXELS - PIXELS.mean()) / PIXELS.std(), atol=1e-6)
    assert np.array_equal(dataset.test.inputs, dataset.train.inputs[:10])
    assert np.array_equal(dataset.train.targets, LABELS)


def test_cifar_is_read_from_its_batches_or_its_archive(tmp_path):
    records = write_cifar(tmp_path / "plain" / "cifar-10-batches-bin")
    with tarfile.open(tmp_path / CIFAR_ARCHIVE, "w:gz") as archive:
        archive.add(tmp_path / "plain" / "cifar-10-batches-bin", "cifar-10-batches-bin")

    plain, packed = Cifar10(path=tmp_path / "plain").load(), Cifar10(path=tmp_path).load()

    green = records[:5, :, 1025:2049].reshape(40, 32, 32)
    np.testing.assert_allclose(plain.train.inputs[:, 1], (green - green.mean()) / green.std(), atol=1e-6)
    assert np.array_equal(plain.test.targets, records[5, :, 0])
    assert packed.digest == plain.digest


def python_2_batch(records):
    """Return a batch as Python 2 pickled it, with its texts as bytes."""

    def text(content):
        return b"T" + len(content).to_bytes(4, "little") + content

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    shape = b"K" + bytes([len(records)]) + b"M\0\x0c\x86"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array = empty + b"(K\1" + shape + dtype + b"\x89" + text(records[:, 1:].tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in records[:, 0]) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + labels + b"u."


@pytest.fixture
def torchvision_cifar(tmp_path):
    folder = tmp_path / "torchvision" / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for name, records in zip(CIFAR_BATCHES, write_cifar(tmp_path / "binary"), strict=True):
        (folder / name).write_bytes(python_2_batch(records))
    return folder


def test_the_python_version_of_cifar_is_the_same_data(tmp_path, torchvision_cifar):
    with tarfile.open(tmp_path / CIFAR_PYTHON_ARCHIVE, "w:gz") as archive:
        archive.add(torchvision_cifar, torchvision_cifar.name)
    folders = (tmp_path / "binary", torchvision_cifar, torchvision_cifar.parent, tmp_path)

    assert len({Cifar10(path=folder).load().digest for folder in folders}) == 1


@pytest.mark.parametrize(
    "content", [b"cos\nmkdir\n(S'ran'\ntR.", b"", b"<html>", pickle.dumps([1]), pickle.dumps({b"data": 1})]
)
def test_a_pickle_runs_no_code_and_a_damaged_one_is_named(tmp_path, torchvision_cifar, content):
    (torchvision_cifar / "test_batch").write_bytes(content)

    with pytest.raises(InputError, match="test_batch is damaged"):
        Cifar10(path=torchvision_cifar).load()

    assert not (tmp_path / "ran").exists()


def test_the_cifar_network_trains_over_a_hundred_ports(tmp_path, tiny):
    write_cifar(tmp_path / "cifar")
    changes = {"data": {"kind": "cifar10", "path": "cifar", "devices": 2}, "model": "cifar-cnn"}

    (run,) = airfed.run(tiny, changes | {"link.channel.ports": 100, "link.max_power": "20 dBm"}).runs

    assert (run.status, run.rows[0]["channel_uses"]) == ("completed", 541_094)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "lacks train-images"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "train-images.*damaged"),
        (lambda path: path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-9])), "its length"),
        (lambda path: path.write_bytes(gzip.compress(b"<html>Not found, sorry</html>")), "its header"),
        (lambda path: path.write_bytes(b""), "damaged"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    damage(write_idx(tmp_path / "data") / "train-images-idx3-ubyte.gz")

    with pytest.raises(InputError, match=message):
        Mnist(path=tmp_path / "data").load()


def peak_of_refusal(data, words):
    tracemalloc.start()
    with pytest.raises(InputError, match=words):
        data.load()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def test_images_that_would_not_fit_are_refused_before_they_are_unpacked(tmp_path, monkeypatch):
    write_idx(tmp_path, pixels=np.zeros((9000, 28, 28), "u1"), labels=np.tile(LABELS, 300))
    write_cifar(tmp_path / "plain")
    (tmp_path / "plain" / CIFAR_FILES[1]).write_bytes(bytes(3073 * 2000))
    with tarfile.open(tmp_path / CIFAR_ARCHIVE, "w:gz") as archive:
        archive.add(tmp_path / "plain", "cifar-10-batches-bin")
    monkeypatch.setattr(memory, "NEVER_REFUSED", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 3 * 10**7)

    for data in (Mnist(path=tmp_path), Cifar10(path=tmp_path), Cifar10(path=tmp_path / "plain")):
        assert peak_of_refusal(data, "GB of memory") < 1e6


def test_a_packed_file_is_not_unpacked_past_the_length_in_its_header(tmp_path):
    path = write_idx(tmp_path) / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes() + gzip.compress(bytes(10**7)))

    assert peak_of_refusal(Mnist(path=tmp_path), "its length") < 1e6


def test_fashion_mnist_does_not_pass_for_mnist(tmp_path):
    write_idx(tmp_path, False, np.zeros((60_000, 28, 28), "u1"), np.tile(LABELS, 2000))

    assert len(FashionMnist(path=tmp_path).load().train) == 60_000
    with pytest.raises(InputError, match="holds fashion-mnist"):
        Mnist(path=tmp_path).load()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = write_idx(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        checksums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
        monkeypatch.setattr(Mnist, "url", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(Mnist, "checksums", checksums)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        yield folder
        server.shutdown()


def test_a_download_is_kept_in_the_cache(mirror):
    first = Mnist().load()
    for path in mirror.iterdir():
        path.unlink()

    assert Mnist().load().digest == first.digest
    assert np.array_equal(first.train.targets, LABELS)


def test_a_download_shows_its_progress_and_is_tried_again(mirror, monkeypatch, capsys):
    path = mirror / "train-images-idx3-ubyte.gz"
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    monkeypatch.setattr(time, "sleep", lambda seconds: path.write_bytes(whole))

    assert np.array_equal(Mnist().load().train.targets, LABELS)
    printed = capsys.readouterr()
    assert "100%" in printed.err and not printed.out


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"cut")])
def test_a_failed_download_says_what_to_put_where(mirror, tmp_path, damage):
    damage(mirror / "t10k-images-idx3-ubyte.gz")

    with pytest.raises(InputError, match="mnist-5k") as error:
        Mnist().load()

    assert str(tmp_path / "cache" / "mnist") in str(error.value)
    assert not (tmp_path / "cache/mnist/t10k-images-idx3-ubyte.gz").exists()


def test_mnist_5k_has_balanced_disjoint_sets():
    dataset = Mnist5k().load()

    assert np.bincount(dataset.train.targets).tolist() == [400] * 10
    assert np.bincount(dataset.test.targets).tolist() == [100] * 10
    assert not {x.tobytes() for x in dataset.train.inputs} & {x.tobytes() for x in dataset.test.inputs}


@given(
    st.sampled_from([Iid(), Dirichlet(alpha=0.01), Dirichlet(alpha=1e-6), Dirichlet(alpha=100), Shards()]),
    st.integers(1, 100),
    st.integers(200, 900),
)
def test_a_partition_uses_every_sample_once_and_leaves_no_device_empty(partition, devices, samples):
    shares = deal(partition, np.arange(samples) % 10, devices, Streams(samples))

    assert len(shares) == devices
    assert min(map(len, shares)) > 0
    assert sorted(np.concatenate(shares)) == list(range(samples))


@pytest.mark.parametrize("alpha", [0.1, 2.0])
def test_dirichlet_shares_have_the_variance_of_their_law(alpha):
    labels = np.arange(200_000) % 400

    shares = deal(Dirichlet(alpha=alpha), labels, 5, Streams(0))

    proportions = np.array([np.bincount(labels[share], minlength=400) for share in shares]) / 500
    assert proportions.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.2)


def test_shards_give_a_device_few_classes_and_iid_all():
    labels = np.repeat(np.arange(10), 400)

    assert max(len(set(labels[share])) for share in deal(Shards(), labels, 20, Streams(0))) == 2
    assert min(len(set(labels[share])) for share in deal(Iid(), labels, 20, Streams(0))) == 10
