"""Embed sentences with MiniLM, compiled by dotfuse, and print how alike they are.

Needs `pip install torch transformers`. The model is downloaded on the first run.
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun.",
    "Interest rates rose again this quarter.",
    "The central bank made borrowing dearer.",
]


class Embedder(torch.nn.Module):
    """Unit vectors: the mean over each sentence's tokens."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)

    def forward(self, attention_mask: torch.Tensor, **tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.encoder(attention_mask=attention_mask, **tokens).last_hidden_state
        return torch.nn.functional.normalize((hidden * attention_mask[..., None]).sum(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.sentences, padding=True, truncation=True, return_tensors="pt")
    model = Embedder(options.model).eval()
    embed = torch.compile(model, backend="dotfuse", fullgraph=True, options={"freezing": True})
    with torch.no_grad():
        vectors, expected = embed(**tokens), model(**tokens)

    for sentence, similarities in zip(options.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), "", sentence)
    print(f"largest difference from eager PyTorch: {(vectors - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
