"""Generate text greedily with distilgpt2, in eager PyTorch and compiled by dotfuse, and print the token rates.

Needs `pip install torch transformers`. The model is downloaded on the first run.
"""

import argparse
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Once upon a time, in a village by the sea,")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate (default: %(default)s)")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).eval()
    prompt = tokenizer(options.prompt, return_tensors="pt")

    def generate(count: int, label: str | None = None) -> torch.Tensor:
        start = time.perf_counter()
        tokens = model.generate(
            **prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        if label:
            print(f"{label:32}{count / (time.perf_counter() - start):7.1f} tokens/s")
        return tokens[0]

    generate(4)
    expected = generate(options.tokens, "eager")
    model.forward = torch.compile(model.forward, backend="dotfuse", fullgraph=True, options={"freezing": True})
    generate(4)  # traces the prompt's graph and the graph for one more token
    first = generate(options.tokens, "dotfuse, at new lengths")
    again = generate(options.tokens, "dotfuse, at lengths seen before")

    print(tokenizer.decode(again).strip())
    same = torch.equal(first, expected) and torch.equal(again, expected)
    print("The tokens are eager's." if same else "The tokens differ from eager's.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
