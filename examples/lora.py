"""Federated LoRA on a pretrained text encoder, which is downloaded from the Hugging Face hub by its name."""

import ast
import sysconfig
from pathlib import Path

import peft
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ["asyncio", "email", "logging", "xml"]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def model(rank=4, freeze_a=False):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(TOPICS))
    lora = peft.LoraConfig(
        task_type="SEQ_CLS", r=rank, lora_alpha=2 * rank, target_modules=["query", "value"]
    )
    network = peft.get_peft_model(base, lora)
    for name, weight in network.named_parameters():
        # FFA-LoRA (arXiv 2403.12313): with one shared A, the mean of the B is the mean of the products.
        if freeze_a and "lora_A" in name:
            weight.requires_grad_(False)
    return network


def data():
    """Which package of Python's standard library does a docstring come from? It needs no download."""
    topics = {}
    for topic in TOPICS:
        for file in sorted(Path(sysconfig.get_path("stdlib"), topic).rglob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    topics[ast.get_docstring(node)] = topic
    tokeniser = transformers.AutoTokenizer.from_pretrained(NAME)
    tokens = tokeniser(list(topics), padding=True, truncation=True, max_length=24, return_tensors="np")
    return tokens, list(topics.values())
