"""Builds a tokenizer from the vocabulary in a GGUF file: byte-level BPE, or SentencePiece's."""

from collections.abc import Sequence

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.language.architecture import Settings
from twc.frontends.language.model_files import Vocabulary

# A file only names how its text is cut into words. These are the patterns of the models' own tokenizers.
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_ENDINGS, _LEADER = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_ENDINGS}|{_LEADER}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_TEKKEN = rf"{_LEADER}{_UPPER}*{_LOWER}+|{_LEADER}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_PATTERNS = {
    name: patterns
    for names, patterns in {
        "gpt-2 olmo": [_GPT2],
        "smollm starcoder refact": [r"\p{N}", _GPT2],
        "llama-bpe llama3 llama-v3 smaug-bpe dbrx": [_LLAMA3],
        "qwen2 deepseek-r1-qwen": [_QWEN2],
        "tekken": [_TEKKEN],
    }.items()
    for name in names.split()
}
_FROM_TIKTOKEN = ("llama-bpe", "llama3", "llama-v3", "tekken")
"""These take a word that is a token whole, whatever the merges, and start a text with a token by default."""

_ENDS_OF_TURNS = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>")
"""A file has room for one `eos_token_id`, where a checkpoint lists several."""
_SPACE = "\u2581"


def _byte_level(settings: Settings, ids: dict[str, int]) -> Tokenizer:
    if (name := settings.text("ggml.pre", "gpt-2")) not in _PATTERNS:
        raise UnsupportedError(f"the pre-tokenizer {name!r} is not supported; {', '.join(_PATTERNS)} are")
    merges = [merge.partition(" ")[::2] for merge in settings.items("ggml.merges", str, [])]
    for left, right in merges:
        if not (left in ids and right in ids and left + right in ids):
            raise Error(f"the vocabulary lacks a token of the merge {left!r:.40} {right!r:.40}")
    tokenizer = Tokenizer(BPE(ids, merges, ignore_merges=name in _FROM_TIKTOKEN))
    if _PATTERNS[name] == [_QWEN2]:
        tokenizer.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _PATTERNS[name]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence([*cuts, as_bytes]),
        decoders.ByteLevel(),
    )
    return tokenizer


def _sentence_piece(settings: Settings, ids: dict[str, int], types: Sequence[int]) -> Tokenizer:
    """SentencePiece joins the two neighbours that make the piece with the highest score."""
    if len(scores := settings.items("ggml.scores", float, [0.0] * len(types))) != len(types):
        raise Error(f"the vocabulary has {len(types)} tokens and {len(scores)} scores")
    pieces = [piece for piece, id in ids.items() if types[id] == TokenType.NORMAL]
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(pieces, key=lambda piece: -scores[ids[piece]])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    unknown = next((piece for piece, id in ids.items() if types[id] == TokenType.UNKNOWN), None)
    unknown = unknown or ("<unk>" if "<unk>" in ids else None)
    tokenizer = Tokenizer(BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    starts_with_space = settings.flag("ggml.add_space_prefix", True)
    spaces = [normalizers.Prepend(_SPACE)] * starts_with_space + [normalizers.Replace(" ", _SPACE)]
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * starts_with_space)
    return tokenizer


def vocabulary_of(settings: Settings) -> Vocabulary:
    """`settings` has the keys under `tokenizer.`."""
    if (kind := settings.text("ggml.model", "none")) in ("none", "no_vocab"):
        raise Error("the file has no vocabulary, so only feed and profile work, with token ids")
    if kind not in ("gpt2", "llama"):
        raise UnsupportedError(f"the tokenizer {kind!r} is not supported; gpt2 and llama are")
    tokens = settings.items("ggml.tokens", str)
    if len(types := settings.items("ggml.token_type", int, [TokenType.NORMAL] * len(tokens))) != len(tokens):
        raise Error(f"the vocabulary has {len(tokens)} tokens and {len(types)} types of tokens")
    # The converter fills a vocabulary up to the size of the embeddings with unused tokens, which have no text.
    ids = {token: id for id, token in enumerate(tokens) if types[id] != TokenType.UNUSED}
    tokenizer = _byte_level(settings, ids) if kind == "gpt2" else _sentence_piece(settings, ids, types)

    named = {"bos": 1, "eos": 2} if kind == "llama" else {}
    for role in ("bos", "eos", "eot", "eom", "unknown", "padding"):
        if (key := f"ggml.{role}_token_id") in settings:
            named[role] = settings.count(key, least=0, most=1 << 32)
    named = {role: id for role, id in named.items() if id < len(tokens)}
    is_control = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
    tokenizer.add_tokens(
        [
            AddedToken(token, special=is_control[types[id]], normalized=False)
            for token, id in ids.items()
            if token and types[id] in is_control
        ]
    )
    starts = kind == "llama" or settings.text("ggml.pre", "") in _FROM_TIKTOKEN
    if settings.flag("ggml.add_bos_token", starts) and "bos" in named:
        tokenizer.post_processor = processors.TemplateProcessing(
            "bos $A", special_tokens=[("bos", named["bos"])]
        )
    ends = [ids[token] for token in _ENDS_OF_TURNS if token in ids and types[ids[token]] == TokenType.CONTROL]
    ends += (named[role] for role in ("eos", "eot", "eom") if role in named)
    special = {f"{role[:3]}_token": tokens[id] for role, id in named.items()}
    return Vocabulary(tokenizer, frozenset(ends), settings.text("chat_template", "") or None, special)
