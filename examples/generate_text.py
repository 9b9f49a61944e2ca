"""Greedy text generation with distilgpt2, which this downloads. Needs torch and transformers."""

import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import twc

NAME = "distilbert/distilgpt2"
PROMPT = "The scientists found that the new machine"
LENGTH = 32


class NextToken(torch.nn.Module):
    """It takes all LENGTH tokens. Attention is causal: those after `last` do not matter."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, last):
        return self.model(tokens, logits_to_keep=last, use_cache=False).logits.argmax()


tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME).eval()
prompt = tokenizer(PROMPT, return_tensors="pt")
given = prompt.input_ids.shape[1]
tokens = np.pad(prompt.input_ids.numpy(), ((0, 0), (0, LENGTH - given)))

program = twc.lower(torch.export.export(NextToken(model), (torch.tensor(tokens), torch.tensor([0]))))
runtime = twc.Runtime()
runtime.execute(program, tokens, [0])  # the first call translates the opcodes

start = time.perf_counter()
for position in range(given, LENGTH):
    tokens[0, position] = runtime.execute(program, tokens, [position - 1])
seconds = time.perf_counter() - start
print(tokenizer.decode(tokens[0]))

expected = model.generate(**prompt, max_length=LENGTH, do_sample=False, pad_token_id=tokenizer.eos_token_id)
assert tokens.tolist() == expected.tolist(), "PyTorch chose other tokens"
print(f"\n{LENGTH - given} tokens in {seconds:.2f} s, the same as PyTorch's")
