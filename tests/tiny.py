"""Tiny random models, with tokenizers made on the spot, and a plain pass to check them against."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import stethos

_TEXT = """the a city of is in not cat cats dog dogs runs run sleeps good bad great awful film food
was very Paris France Rome Italy Hi user assistant system"""
WORDS = _TEXT.split()
TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}<|turn|>system\nSay Hi to Paris.<|end|>"
    "{% endif %}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content | trim }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
VOCABULARY = 400
_SIZE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
_MODERN = _SIZE | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_ENCODER = _SIZE | {"intermediate_size": 48}
_EXPERTS = _MODERN | {"num_experts_per_tok": 2}

# Each architecture's settings, and the layout that it should be found to take.
DECODERS = {
    "gpt2": (_SIZE, "tree"),
    "llama": (_MODERN, "tree"),
    "gpt_neox": (_ENCODER, "tree"),
    "qwen3": (_MODERN, "tree"),
    "phi3": (_MODERN, "tree"),
    "opt": (_SIZE | {"ffn_dim": 48, "word_embed_proj_dim": 32}, "tree"),
    "mistral": (_MODERN | {"sliding_window": 8}, "tree"),
    "gemma2": (_MODERN | {"sliding_window": 8}, "tree"),
    "mixtral": (_EXPERTS | {"num_local_experts": 4}, "tree"),
    "gpt_oss": (_EXPERTS | {"num_local_experts": 4, "sliding_window": 64}, "tree"),
    "bloom": (_SIZE, "padded"),  # ALiBi
    "mamba": ({"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4}, "padded"),
    "lfm2": (_MODERN | {"layer_types": ["conv", "full_attention", "conv"]}, "padded"),  # a hybrid
}
ENCODERS = {
    "bert": (_ENCODER, "padded"),
    "roberta": (_ENCODER, "padded"),
    "albert": (_ENCODER | {"embedding_size": 16}, "padded"),  # one block, called three times
    "convbert": (_ENCODER | {"embedding_size": 32}, "alone"),  # its convolution sees padding
    "t5": ({"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 4}, "padded"),
}
ARCHITECTURES = DECODERS | ENCODERS


def byte_tokenizer(adds_start=False):
    """Like GPT-2's: it reads any text, and by default adds no start token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = core.model.get_trainer()
    trainer.vocab_size, trainer.show_progress = VOCABULARY, False
    trainer.initial_alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer.special_tokens = ["<|start|>", "<|turn|>", "<|end|>"]
    core.train_from_iterator([" ".join(WORDS)] * 3, trainer)
    if adds_start:
        core.post_processor = processors.TemplateProcessing(
            "<|start|> $A", special_tokens=[("<|start|>", 0)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|start|>", eos_token="<|end|>", chat_template=TEMPLATE
    )


def piece_tokenizer():
    """Like BERT's: it drops invisible characters, and puts a token on each side."""
    letters = "abcdefghijklmnopqrstuvwxyz.,'"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    pieces += [f"##{letter}" for letter in letters] + [word.lower() for word in WORDS]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    core = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer()
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = "pad_token", "unk_token", "cls_token", "sep_token", "mask_token"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, **dict(zip(names, pieces, strict=False))
    )


def network(architecture="gpt2", seed=0, **changes):
    """Weights are large, so that attention is sharp and a wrong position shows."""
    settings = ARCHITECTURES[architecture][0] | {"vocab_size": VOCABULARY}
    settings |= {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0, "initializer_range": 0.2}
    settings |= {"max_position_embeddings": 512} if architecture not in ("t5", "mamba") else {}
    config = transformers.AutoConfig.for_model(architecture, **settings | changes)
    kind = transformers.AutoModelForMaskedLM
    if architecture in DECODERS:
        kind = transformers.AutoModelForCausalLM
    elif architecture == "t5":
        kind, config.decoder_start_token_id = transformers.AutoModelForSeq2SeqLM, 0
    torch.manual_seed(seed)
    return kind.from_config(config).eval()


@cache
def tokenizer(architecture="gpt2"):
    return byte_tokenizer() if architecture in DECODERS else piece_tokenizer()


def model(architecture="gpt2", seed=0, **changes):
    return stethos.load(network(architecture, seed, **changes), tokenizer=tokenizer(architecture))


def saved(folder, architecture="gpt2", seed=0):
    """A folder with a tiny model in it."""
    network(architecture, seed).save_pretrained(folder)
    tokenizer(architecture).save_pretrained(folder)
    return str(folder)


def sentences(count, seed=0, longest=9):
    """Many share a beginning, and some are the beginning of another."""
    random = torch.Generator().manual_seed(seed)
    draws = torch.randint(len(WORDS), (count, longest), generator=random)
    draws[:, :2] %= 3
    lengths = torch.randint(1, longest + 1, (count,), generator=random)
    return [" ".join(WORDS[k] for k in row[:n]) for row, n in zip(draws, lengths, strict=True)]


def plain_states(network, ids):
    """[layers, tokens, width] from one row, with hooks on the blocks and nothing of stethos."""
    body = network.get_encoder() if network.config.is_encoder_decoder else network.base_model
    blocks = next(m for m in body.modules() if isinstance(m, torch.nn.ModuleList))
    states = []

    def before(_, args, named):
        if not states:
            states.append(args[0] if args else named["hidden_states"])

    hooks = [blocks[0].register_forward_pre_hook(before, with_kwargs=True)]
    for block in blocks:
        keep = lambda _, __, out: states.append(out[0] if isinstance(out, tuple) else out)  # noqa: E731
        hooks.append(block.register_forward_hook(keep))
    with torch.no_grad():
        body(input_ids=torch.tensor([ids], device=body.device))
    for hook in hooks:
        hook.remove()
    return torch.cat(states).float().cpu()


def plain_capture(model, texts, pool="last"):
    """[rows, layers, width], with a start token before a decoder's text."""
    rows = []
    for text in texts:
        ids = model.tokenizer(text)["input_ids"]
        start = [model.tokenizer.bos_token_id] if model.causal else []
        states = plain_states(model.network, start + ids)[:, len(start) :]
        rows.append({"last": states[:, -1], "first": states[:, 0], "mean": states.mean(1)}[pool])
    return torch.stack(rows)


def relative_error(found, expected):
    """The worst over rows and layers."""
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
