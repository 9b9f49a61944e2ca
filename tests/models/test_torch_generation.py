"""Lengths that change under torch.compile: generation with a cache, and sentences of every length."""

import gc
import random
import weakref

import pytest
import torch
import transformers
from generators import GENERATORS, TOKENS, eager_and_compiled
from references import assert_close


@pytest.mark.parametrize("name", GENERATORS)
def test_greedy_tokens_are_eager_modes(programs, name):
    eager, compiled = eager_and_compiled(name)
    (expected,) = eager()
    assert len(set(expected)) > TOKENS // 4
    assert compiled() == [expected]
    # An encoder, the prompt, the first step, and two bounds.
    count = len(programs)
    assert count <= 5
    assert compiled() == [expected]
    assert len(programs) == count


@torch.no_grad()
def test_200_lengths_take_few_programs_and_one_copy_of_the_weights(programs):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    compiled, choices = torch.compile(model, backend="twc", fullgraph=True), random.Random(0)
    for number, length in enumerate([5, 9, 1, 512, *(choices.randint(1, 512) for _ in range(196))]):
        tokens = torch.randint(1000, 20000, (1, length))
        mask = (torch.arange(length) < length - length // 8).long()[None]
        ours = compiled(tokens, mask)[0]
        if number < 20:
            assert_close(ours.numpy(), model(tokens, mask)[0].numpy())
    assert len(programs) <= 10
    references = [weakref.ref(programs.pop()) for _ in range(len(programs))]
    gc.collect()
    kept = [program for reference in references if (program := reference())]
    assert 0 < sum(program.constant_bytes for program in kept) <= sum(x.nbytes for x in model.parameters())
