"""Frozen weights, models of Hugging Face and peft that are built here, and the built-in ResNet."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from plain_sgd import Built, make_federation
from support import numbers, run_classes
from torch import nn
from torch.nn import functional

import airfed
from airfed.core.streams import Streams, seeded
from airfed.experiments.experiment import DATA
from airfed.models.catalogue import ResNet, weights_seed

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(1, 30, size=(60, 7))
MASKS = (np.arange(7) < RNG.integers(2, 8, size=(60, 1))).astype(int)
LABELS = TOKENS[:, 1] % 3


def texts(rows):
    return {"input_ids": TOKENS[rows], "attention_mask": MASKS[rows], "labels": LABELS[rows]}


def bert(dropout=0.0):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    config = transformers.BertConfig(vocab_size=30, num_labels=3, initializer_range=0.5, **sizes, **rates)
    return transformers.BertForSequenceClassification(config)


def lora(dropout=0.0):
    import peft

    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
    return peft.get_peft_model(bert(dropout), config)


CLIENTS = slice(0, 15), slice(15, 45)
TEXTS = {
    "rounds": 2,
    "data": {"kind": "arrays", "train": {"clients": list(map(texts, CLIENTS))}, "test": texts(slice(45, 60))},
    "training": {"batch_size": "full", "local_steps": 2},
    "link": "ideal",
}


def call(network, rows):
    return network(input_ids=torch.tensor(TOKENS[rows]), attention_mask=torch.tensor(MASKS[rows])).logits


@pytest.mark.parametrize("build", [bert, lora])
def test_a_hugging_face_model_trains_with_its_masks_as_in_plain_pytorch(build):
    [run] = airfed.run(TEXTS, {"model": build}).runs
    with seeded(weights_seed(Streams(0))):
        expected = build()
    for _ in range(2):
        states = []
        for rows in CLIENTS:
            network = copy.deepcopy(expected).train()
            optimiser = torch.optim.SGD(network.parameters(), 0.1)
            for _ in range(2):
                optimiser.zero_grad()
                functional.cross_entropy(call(network, rows), torch.tensor(LABELS[rows])).backward()
                optimiser.step()
            states.append(network.state_dict())
        expected.load_state_dict({name: states[0][name].lerp(states[1][name], 2 / 3) for name in states[0]})

    assert run.status == "completed", run.error
    torch.testing.assert_close(run.model().state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-4)
    loss = functional.cross_entropy(call(run.model(), slice(45, 60)), torch.tensor(LABELS[45:]))
    assert run.final["test_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert run.dataset().input_names == ("attention_mask", "input_ids")


def test_lora_sends_and_stores_only_what_it_trains_and_resumes_to_the_same_bits():
    link = {"kind": "over-the-air", "max_power": "0 dBm", "subcarriers": 1}
    experiment = TEXTS | {
        "model": {"kind": lora, "dropout": 0.1},
        "link": link,
        "training": {"optimiser": "adamw"},
    }
    trained = {name: one.numel() for name, one in lora().named_parameters() if one.requires_grad}
    airfed.run(experiment, {"rounds": 1}, out="resumed", threads=1)

    [resumed], [fresh] = (airfed.run(experiment, out=out, threads=2).runs for out in ("resumed", "fresh"))

    assert numbers(resumed) == numbers(fresh)
    assert fresh.rows[0]["channel_uses"] == sum(trained.values())
    assert list(fresh.weights(frozen=False)) == list(trained)
    assert list(fresh.weights()) == list(lora().state_dict())


def test_the_example_of_lora_sends_its_trained_factors_and_its_head(examples):
    changes = {"rounds": 1, "link.subcarriers": 1}

    results = airfed.run(examples / "lora.toml", changes, out="lora", workers=1)

    sent = [results.where(case=case).runs[0].rows[0]["channel_uses"] for case in ("LoRA", "FFA-LoRA")]
    # Two layers of width 8 have factors of rank 4, and the head has four classes.
    factor, head = 2 * 8 * 4, (8 + 1) * 4
    assert sent == [2 * factor + head, factor + head]


def test_named_inputs_give_one_data_set_in_every_form():
    from transformers import BatchEncoding

    whole = texts(slice(60))
    items = [{name: values[row] for name, values in reversed(whole.items())} for row in range(60)]
    encoded = BatchEncoding(
        {"input_ids": torch.tensor(TOKENS), "attention_mask": MASKS.astype("u1").tolist()}
    )
    as_bytes = whole | {"attention_mask": MASKS.astype("u1"), "input_ids": TOKENS.astype("u1")}

    loaded = [
        DATA.make({"kind": "arrays", "train": form}).load()
        for form in (whole, items, (encoded, LABELS), as_bytes)
    ]

    assert len({dataset.digest for dataset in loaded}) == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.test": texts(slice(5)) | {"idx": np.arange(5)}}, r"idx \(5,\) .*select_columns"),
        ({"data.test": texts(slice(5)) | {"token_type_ids": MASKS[:5]}}, "has the inputs"),
        (
            {"data": {"train": ({"input_ids": TOKENS, "mask": MASKS}, LABELS), "test": None}},
            'reads the input "mask"',
        ),
        (
            {"data.test": texts(slice(5)) | {"attention_mask": MASKS[:5] / 1}},
            "all whole numbers or all floats",
        ),
        ({"training.augment": lambda inputs: inputs}, "takes one input"),
        ({"data.standardise": True}, "would mix"),
        ({"model": "linear"}, "takes one input"),
        ({"model": "resnet"}, "takes images"),
        ({"model": lambda: bert().bfloat16()}, r"\.float\(\)"),
        ({"model": lora, "training.personal": ["*embeddings*weight"]}, "matches no trained parameter"),
    ],
)
def test_what_does_not_fit_named_inputs_is_refused(changes, cause):
    with pytest.raises(airfed.InputError, match=cause):
        airfed.run(TEXTS | {"model": bert}, changes)


class Pixels(nn.Linear):
    def forward(self, *, pixel_values):
        return {"logits": super().forward(pixel_values.flatten(1))}


def test_a_single_named_input_keeps_its_shape():
    images = RNG.normal(size=(60, 1, 6, 6))
    experiment = {"rounds": 2, "link": "ideal", "training": {"augment": {"kind": "crop-flip", "padding": 1}}}

    def losses(inputs, model):
        data = {"kind": "arrays", "train": (inputs, LABELS), "devices": 2}
        return [
            row["test_loss"] for row in airfed.run(experiment | {"data": data, "model": model}).runs[0].rows
        ]

    plain = losses(images, lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3)))
    assert losses({"pixel_values": images}, lambda: Pixels(36, 3)) == pytest.approx(plain, rel=1e-5)
    assert losses({"pixel_values": images}, "linear") == losses(images, "linear")


def backbone():
    return nn.Sequential(
        nn.Linear(6, 20_000).requires_grad_(False),
        nn.Linear(20_000, 6).requires_grad_(False),
        nn.Linear(6, 10),
    )


def test_threads_share_the_frozen_weights_and_nothing_else():
    first, second = make_federation(Built(backbone), (6,), [5] * 4, threads=2).trainer.copies.networks

    shared = [
        one.data_ptr() == other.data_ptr()
        for one, other in zip(first.parameters(), second.parameters(), strict=True)
    ]

    assert shared == [True] * 4 + [False] * 2


def test_frozen_weights_are_built_again_from_the_seed_and_checked():
    source = "from torch import nn\ndef net():\n    return nn.Sequential({}.requires_grad_(False), {})"
    Path("mine.py").write_text(source.format("nn.Linear(6, 9_000)", "nn.AvgPool1d(1_000), nn.Linear(9, 3)"))
    Path("data.py").write_text(
        "import numpy as np\ndef get():\n    return np.eye(6)[np.arange(60) % 6], np.arange(60) % 3"
    )
    airfed.run(
        {
            "rounds": 2,
            "seed": 3,
            "data": {"kind": "data:get", "devices": 2},
            "model": "mine:net",
            "link": "ideal",
        },
        out="out",
    )
    [run] = airfed.load_results("out").runs

    test = run.dataset().test
    loss = functional.cross_entropy(run.model()(torch.tensor(test.inputs)), torch.tensor(test.targets))
    assert run.final["test_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert sum(file.stat().st_size for file in run.folder.iterdir()) < 20_000

    Path("mine.py").write_text(
        Path("mine.py").read_text().replace("    return", "    nn.Linear(1, 1)\n    return")
    )
    with pytest.raises(airfed.InputError, match=r"other frozen weights.*frozen=False"):
        run.weights()


def test_frozen_weights_that_cannot_be_built_again_are_refused():
    def unseeded():
        network = nn.Sequential(nn.Linear(6, 6).requires_grad_(False), nn.Linear(6, 3))
        network[0].weight.copy_(torch.tensor(np.random.default_rng().normal(size=(6, 6))))
        return network

    with pytest.raises(airfed.InputError, match="global generators"):
        run_classes({"model": unseeded})


IMAGES = DATA.make({"kind": "arrays", "train": (RNG.normal(size=(50, 3, 32, 32)), np.arange(50) % 10)})


# torchvision's ResNet-18 and 34 have 11,689,512 and 21,797,672, with a 7×7 stem and 1,000 classes. The
# paper's 0.27 and 0.85 million are 269,722 and 853,018, without the 2,752 of the projections.
@pytest.mark.parametrize(
    ("depth", "parameters"),
    [
        (18, 11_689_512 - 64 * 3 * 40 - 513 * 990),
        (34, 21_797_672 - 64 * 3 * 40 - 513 * 990),
        (20, 269_722 + 2_752),
        (56, 853_018 + 2_752),
    ],
)
def test_a_resnet_has_the_published_size(depth, parameters):
    assert ResNet(depth=depth).examine(IMAGES.load()).parameters == parameters


def test_a_resnet_20_takes_the_published_operations():
    model, dataset = ResNet(), IMAGES.load()

    # 40.8 million multiply-adds forward, and twice that backward.
    assert model.count_operations(model.examine(dataset), dataset, 8) == pytest.approx(6 * 40.8e6, rel=0.01)


@pytest.mark.parametrize("norm", ["group", "batch"])
def test_a_resnet_learns_in_any_layout_and_pays_for_its_statistics(norm):
    targets = np.arange(120) % 3
    images = RNG.normal(size=(120, 9, 10, 3)) + np.eye(3)[targets][:, None, None]
    experiment = {
        "rounds": 3,
        "model": {"kind": "resnet", "depth": 8, "norm": norm},
        "training": {"local_steps": 8, "batch_size": 8},
    }
    experiment["link"] = {"kind": "tight-scaling", "max_power": "10 dBm"}

    [last], [first] = (
        airfed.run(experiment | {"data": {"kind": "arrays", "train": (inputs, targets), "devices": 2}}).runs
        for inputs in (images, np.moveaxis(images, -1, 1))
    )

    assert numbers(last) == numbers(first) and last.final["test_accuracy"] > 0.9
    assert ("buffer_uses" in last.rows[0]) == (norm == "batch")
    assert last.model().head.out_features == 3
