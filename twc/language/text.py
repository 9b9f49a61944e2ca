"""Turns text into tokens, and a stream of tokens into text, where they follow others."""

from collections.abc import Iterable, Iterator, Sequence

from tokenizers import Tokenizer

_UNFINISHED = "\ufffd"
_LONGEST_CHARACTER = 4


def continuation_of(text: str, tokenizer: Tokenizer) -> list[int]:
    """SentencePiece puts a space before a text. The line that this puts first takes that space."""

    def ids(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    line = ids("\n")
    adds_space = tokenizer.decode(line * 2).endswith(" \n")
    if adds_space and (joined := ids(f"\n{text}"))[: len(line)] == line:
        return joined[len(line) :]
    return ids(text)


def pieces_of(tokens: Iterable[int], tokenizer: Tokenizer, earlier: Sequence[int]) -> Iterator[str]:
    """A character whose bytes are spread over several tokens waits for the last of them.

    Tokens are decoded behind those before them, since a tokenizer may drop the space that starts a text. It may
    also give up a whole run of bytes that starts within a character, so the first piece has all earlier tokens.
    """
    context, waiting = list(earlier), list[int]()
    # If those end within a character, the first piece starts with it.
    ends = range(len(context), 0, -1)[:_LONGEST_CHARACTER]
    whole = max((tokenizer.decode(context[:end]).rstrip(_UNFINISHED) for end in ends), key=len, default="")
    befores = [tokenizer.decode(context), whole]

    def added() -> str:
        after = tokenizer.decode(context + waiting)
        before = next(filter(after.startswith, befores), None)
        return tokenizer.decode(waiting) if before is None else after[len(before) :]

    for token in tokens:
        waiting.append(token)
        if (piece := added()) and not piece.endswith(_UNFINISHED):
            starts_within = tokenizer.decode(waiting).startswith(_UNFINISHED)
            context, waiting = context + waiting if starts_within else waiting, []
            befores = [tokenizer.decode(context)]
            yield piece
    if piece := added():
        yield piece


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first of the `stops`. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        safe = next(
            (i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops)), len(held)
        )
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held
