"""Small models with random weights, compiled whole."""

import copy

import pytest
import torch
import transformers
from torch_checks import assert_matches, compiled

SMALL = {"vocab_size": 50, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48, "num_hidden_layers": 1}


def text():
    return {
        "input_ids": torch.randint(50, (2, 7)),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [4]])).long(),
    }


def image():
    return {"pixel_values": torch.randn(2, 3, 20, 20)}


def resnet():
    return transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])


@pytest.mark.parametrize(
    ("configure", "draw", "dtype"),
    [
        (lambda: transformers.BertConfig(**SMALL), text, torch.float32),
        (lambda: transformers.LlamaConfig(**SMALL, num_key_value_heads=2, use_cache=False), text, torch.bfloat16),
        (resnet, image, torch.float32),
    ],
    ids=["bert", "llama", "resnet"],
)
@torch.no_grad()
def test_inference(configure, draw, dtype, compiles):
    model = transformers.AutoModel.from_config(configure()).eval().to(dtype)
    run = compiled(model, options={"freezing": True})
    for inputs in (draw(), draw()):
        assert_matches(run(**inputs)[0], model(**inputs)[0])
    assert len(compiles) == 1


def test_training_follows_eager():
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = torch.nn.Embedding(9, 6, padding_idx=0), torch.nn.LayerNorm(6)
            self.batch_norm, self.out = torch.nn.BatchNorm1d(5), torch.nn.Linear(6, 4)

        def forward(self, tokens, labels):
            hidden = torch.nn.functional.gelu(self.batch_norm(self.norm(self.embed(tokens))))
            return torch.nn.functional.cross_entropy(self.out(hidden.mean(1)), labels)

    def train(model, run):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            optimiser.zero_grad()
            run(tokens, labels).backward()
            optimiser.step()
        return list(model.state_dict().values()), [parameter.grad for parameter in model.parameters()]

    tokens, labels, theirs = torch.randint(9, (8, 5)), torch.randint(4, (8,)), Network()
    ours = copy.deepcopy(theirs)
    assert_matches(train(ours, compiled(ours)), train(theirs, theirs))


@torch.no_grad()
def test_generation_gives_eagers_tokens_and_plans_nothing_for_a_new_length(compiles):
    sizes = {"vocab_size": 50, "n_embd": 16, "n_head": 2, "n_layer": 2, "bos_token_id": None, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.5)).eval()
    prompt = torch.randint(50, (1, 4))
    expected = model.generate(prompt, max_new_tokens=8, do_sample=False)
    model.forward = compiled(model.forward, options={"freezing": True})
    model.generate(prompt, max_new_tokens=5, do_sample=False)
    compiles.clear()
    assert torch.equal(model.generate(prompt, max_new_tokens=8, do_sample=False), expected)
    assert not compiles
