"""A language model with its cache of keys and values."""

import math
import operator
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from twc.dialects.core.elements import INT32, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.memo import cached_property
from twc.dialects.core.pages import sparse_bytes
from twc.dialects.core.sizes import most_of
from twc.dialects.target.description import Target, TargetLike
from twc.engines.protocol import Executable
from twc.frontends.language.model_files import Vocabulary
from twc.language.compiling import Options, compile_model
from twc.language.locating import locate
from twc.language.sampling import Sampler
from twc.language.text import continuation_of, pieces_of, until
from twc.runtime.call import Call
from twc.runtime.execution import Runtime
from twc.runtime.program import Program
from twc.support.arguments import as_array, check_type, whole_number

if TYPE_CHECKING:
    from twc.runtime.profile import Profile

Prompt = str | Sequence[int] | Array | Sequence[Mapping[str, Any]]

_MOST_CHARACTERS_A_TOKEN = 1024


class LanguageModel:
    """A model of the Llama family, compiled for a target.

    source: a .gguf file, a checkpoint's folder or a hub name; for cycles alone, also a config.json.
    context: the most tokens that the cache holds.
    weights: a type or mix to quantize to, such as "Q8_0" or "Q4_K_M". By default they stay as they are stored.
    cache_type: of the keys and values, "float16" or "float32". The default is float16 with quantized weights.
    values: False reads no weights, and leaves only `profile`, which is then much quicker.
    cache: whether to look in the cache of compiled code, and add to it.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        target: TargetLike = "host",
        context: int = 2048,
        weights: str | None = None,
        threads: int | None = None,
        *,
        cache_type: str | None = None,
        values: bool = True,
        cache: bool = True,
    ) -> None:
        check_type("cache", cache, bool)
        options, machine = Options.checked(context, weights, cache_type, values), Target.load(target)
        runtime = Runtime(threads=threads)
        stored, self._program, self._has_values = compile_model(
            locate(source, values), machine, options, cache
        )
        self._source, self._context = os.fspath(source), options.context
        self._vocabulary_size, self._read_vocabulary = stored.architecture.vocabulary, stored.read_vocabulary
        self._executable, self._cache = runtime.executable(self._program), _empty_cache(self._program)
        self._threads, self._lock = runtime.threads, threading.RLock()
        self._tokens: list[int] = []
        self._cached = 0
        """How many of the tokens have their keys and values in the cache. The last generated one waits."""

    @property
    def program(self) -> Program:
        return self._program

    @property
    def context(self) -> int:
        return self._context

    @property
    def vocabulary_size(self) -> int:
        return self._vocabulary_size

    @property
    def has_values(self) -> bool:
        return self._has_values

    @property
    def tokens(self) -> list[int]:
        """All that it has been fed and has generated since the last reset."""
        return list(self._tokens)

    def __repr__(self) -> str:
        used = f"{len(self._tokens):,} of {self._context:,} tokens"
        return f"<LanguageModel {self._source} for {self._program.target.name}: {used}>"

    def reset(self, keep: int = 0) -> None:
        """Forget all tokens but the first `keep`."""
        with self._lock:
            keep = whole_number("keep", keep, 0, len(self._tokens))
            self._cached = min(self._cached, keep)
            del self._tokens[keep:]

    # Tokens

    def feed(self, token_ids: Sequence[int] | Array) -> Array:
        """Append tokens, and give the logits for the one after the last."""
        self._require_values()
        with self._lock:
            return self._run(self._checked(token_ids, len(self._tokens)))

    def profile(self, token_ids: Sequence[int] | Array, timeline: int = 0) -> "Profile":
        """As `feed`, whose logits are the profile's `outputs`. A timeline takes at most one chunk of tokens."""
        from twc.language.profiling import profile_calls

        timeline = whole_number("timeline", timeline, 0, 1 << 30)
        with self._lock:
            new = self._checked(token_ids, len(self._tokens))
            if self._cached < len(self._tokens):
                self._run([])
            profile = profile_calls(
                self._program, self._measured, self._calls(new), timeline, self._has_values
            )
            self._append(new)
            return profile

    @cached_property
    def _measured(self) -> Executable:
        from twc.runtime.without_values import WithoutValues

        return self._executable if self._has_values else WithoutValues(self._program, self._threads)

    def _require_values(self) -> None:
        if not self._has_values:
            raise Error(f"{self._source} was read without weights, so it gives only profiles")

    def _checked(self, token_ids: Any, start: int) -> list[int]:
        """Tokens that can follow so many others."""
        if not (ids := _ids(token_ids, self._vocabulary_size)):
            raise Error("the prompt has no tokens")
        if start + len(ids) > self._context:
            earlier = f" after {start:,}" if start else ""
            raise Error(f"the context of {self._context:,} tokens has no room for {len(ids):,}{earlier}")
        return ids

    def _calls(self, new: list[int]) -> list[Call]:
        """They write only past the cached tokens, so one that fails or is interrupted changes nothing."""
        waiting, chunk = (
            np.array(self._tokens[self._cached :] + new, INT32),
            most_of(self._program.inputs[0].shape[0]),
        )
        return [
            Call.prepare(
                self._program,
                (waiting[at : at + chunk], np.array(self._cached + at, INT32)),
                None,
                self._cache,
            )
            for at in range(0, len(waiting), chunk)
        ]

    def _append(self, new: list[int]) -> None:
        self._tokens += new
        self._cached = len(self._tokens)

    def _run(self, new: list[int]) -> Array:
        if not new:  # the last token gives the logits, even if it is in the cache
            self._cached = min(self._cached, len(self._tokens) - 1)
        calls = self._calls(new)
        for call in calls:
            self._executable.run(*call)
        self._append(new)
        return calls[-1].outputs[0]

    # Text

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return self._read_vocabulary()

    def encode(self, text: str | Sequence[Mapping[str, Any]], *, is_start: bool = True) -> list[int]:
        """The tokens of a text, with any that the model wants at the start; or those of a list of messages."""
        return self._encoded(text, is_start, math.inf)

    def _encoded(self, given: Any, is_start: bool, most_characters: float) -> list[int]:
        is_plain = isinstance(given, str)
        text = given if is_plain else self._rendered(given)
        if len(text) > most_characters:
            raise Error(f"the context of {self._context:,} tokens has no room for {len(text):,} characters")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not valid Unicode at character {error.start}") from None
        if is_plain and not is_start:
            return continuation_of(text, self._vocabulary.tokenizer)
        return self._vocabulary.tokenizer.encode(text, add_special_tokens=is_plain).ids

    def _rendered(self, messages: Any) -> str:
        from twc.language.chat import rendered

        if not _is_conversation(messages) or not all(isinstance(x.get("role"), str) for x in messages):
            raise Error("a conversation is a list of messages such as {'role': 'user', 'content': 'Hello'}")
        return rendered(messages, self._vocabulary)

    def decode(self, token_ids: Sequence[int] | Array) -> str:
        """Their text, without the tokens that only mark something."""
        return self._vocabulary.tokenizer.decode(_ids(token_ids, self._vocabulary_size))

    def stream(
        self,
        prompt: Prompt,
        tokens: int | None = 256,
        *,
        chat: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | int | Sequence[str | int] = (),
    ) -> Iterator[str]:
        """Append a prompt, and give the text that follows it piece by piece, as it is computed.

        prompt: text, token ids, or a whole conversation as a list of messages. `chat` makes a text the user's
            message. A conversation replaces what is in the cache, and computes only what differs from that.
        tokens: the most to generate. It also ends at the model's stop tokens, and when the context is full.
        temperature, top_k, top_p, seed: for sampling. Without the first three, it takes the likeliest token.
        stop: further texts or token ids before which to end.
        """
        self._require_values()
        check_type("chat", chat, bool)
        most = self._context if tokens is None else whole_number("tokens", tokens, 0, 1 << 62)
        sampler, stops = (
            Sampler(temperature, top_k, top_p, seed),
            stop if isinstance(stop, list | tuple) else [stop],
        )
        if not all(isinstance(x, int | np.integer) or (isinstance(x, str) and x) for x in stops):
            raise Error(f"stop takes texts that are not empty and token ids, not {stop!r}")
        if chat and not _is_conversation(prompt):
            if not isinstance(prompt, str):
                raise Error("chat=True takes text or a list of messages, not token ids")
            prompt = [{"role": "user", "content": prompt}]
        tokenizer, texts = self._vocabulary.tokenizer, [x for x in stops if isinstance(x, str)]
        # A special token leaves no text in which to find it.
        marks = (
            id for id, x in tokenizer.get_added_tokens_decoder().items() if x.special and x.content in texts
        )
        ends = {*self._vocabulary.stop_tokens, *marks, *(x for x in stops if not isinstance(x, str))}
        with self._lock:
            logits = self._prompted(prompt)
            generated = self._generated(logits, self.tokens, most, sampler, ends)
            # An answer is a text of its own, and so does not start with SentencePiece's space.
            pieces = pieces_of(generated, tokenizer, [] if _is_conversation(prompt) else self.tokens)
        return until(pieces, texts)

    def generate(self, prompt: Prompt, tokens: int | None = 256, **options: Any) -> str:
        """The text that follows the prompt, all at once. It takes the options of `stream`."""
        with self._lock:
            return "".join(self.stream(prompt, tokens, **options))

    def _prompted(self, prompt: Any) -> Array:
        most_characters = self._context * _MOST_CHARACTERS_A_TOKEN
        if _is_conversation(prompt):
            new = self._checked(self._encoded(prompt, True, most_characters), 0)
            kept = sum(takewhile(bool, map(operator.eq, self._tokens, new[:-1])))
            self.reset(kept)
            return self._run(new[kept:])
        if isinstance(prompt, str):
            prompt = self._encoded(prompt, not self._tokens, most_characters)
            if not prompt and self._tokens:  # go on from the last token
                self._checked(self._tokens[-1:], len(self._tokens) - 1)
                return self._run([])
        return self._run(self._checked(prompt, len(self._tokens)))

    def _generated(
        self, logits: Array | None, expected: list[int], most: int, sampler: Sampler, ends: Any
    ) -> Iterator[int]:
        for _ in range(min(most, self._context + 1 - len(expected))):
            with self._lock:
                if self._tokens != expected:
                    raise Error("the model was given other tokens while this stream was being read")
                token, logits = sampler.choose(self._run([]) if logits is None else logits), None
                self._tokens.append(token)
                expected.append(token)
            if token in ends:
                return
            yield token


def _empty_cache(program: Program) -> list[Array]:
    """Each head fills from its own start, so with huge pages the first token would touch most of it."""
    return [np.ndarray(spec.shape, spec.dtype, sparse_bytes(spec.nbytes)) for spec in program.stored_state]


def _is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and all(isinstance(x, Mapping) for x in prompt)


def _ids(token_ids: Any, vocabulary_size: int) -> list[int]:
    ids = as_array("token_ids", token_ids, "whole numbers")
    if (ids.size and ids.dtype.kind not in "iu") or ids.shape[:-1] not in ((), (1,)):
        raise Error(f"token ids are one sequence of whole numbers, not {ids.dtype}{list(ids.shape)}")
    listed: list[int] = ids.reshape(-1).tolist()
    for token in (min(listed, default=0), max(listed, default=0)):
        if not 0 <= token < vocabulary_size:
            raise Error(
                f"the token {token} is outside the vocabulary, which is from 0 to {vocabulary_size - 1}"
            )
    return listed
