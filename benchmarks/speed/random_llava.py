"""LLaVA-1.5-7B's shapes with random weights, to measure memory and speed without a download."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from m3h_local.runtime.storage.atomic import staged

TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | upper }}: {% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }} {% endfor %}{% endfor %}"
)
WORDS, SIDE, PATCH = 32064, 336, 14


def write_random_llava(folder: Path, layers: int) -> Path:
    """A checkpoint of 14 GB at 32 layers. It never ends a sentence, so it writes every token allowed."""
    if folder.exists():
        return folder
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    words = [*special.values(), *(f"w{number}" for number in range(WORDS - len(special) - 1))]
    splitter = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.TokenizersBackend(tokenizer_object=splitter, **special)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    # The library's defaults are the 7B model's.
    text = transformers.LlamaConfig(vocab_size=WORDS, num_hidden_layers=layers)
    config = transformers.LlavaConfig(text_config=text, image_token_index=WORDS - 1)
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=SIDE),
        tokenizer,
        patch_size=PATCH,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    )
    with staged(folder) as draft:
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float16)
        model.save_pretrained(draft, max_shard_size="2GB")
        processor.save_pretrained(draft)
    return folder
