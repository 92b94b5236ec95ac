"""Tiny models with random weights, of the real classes and saved as real checkpoints."""

import json
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from m3h_local.storage import RESOURCES

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | upper }}: "
    "{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}<image>\n{% else %}{{ part['text'] }} {% endif %}"
    "{% endfor %}{% endfor %}"
)
SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


def make_tokenizer(template, *, sentencepiece=False, words=1500):
    lines = (RESOURCES / "starter" / "anxiety.jsonl").read_text(encoding="utf-8").splitlines()
    corpus = [" ".join(map(str, json.loads(line).values())) for line in lines]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    if sentencepiece:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = ["\n", *map(chr, range(33, 127))]
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = list(SPECIAL_TOKENS.values())
    trainer = trainers.BpeTrainer(
        vocab_size=words, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, **SPECIAL_TOKENS)


def save_bart(folder):
    tokenizer = make_tokenizer("<s> $A </s>")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=len(tokenizer), d_model=32, init_std=0.2, **sides)
    return _save(folder, transformers.BartModel, config, tokenizer)


def save_comet(folder):
    tokenizer = make_tokenizer("<s> $A </s>")
    tokenizer.add_tokens(["[GEN]", "xNeed", "xEffect", "xIntent", "xAttr", "xReact", "xWant"])
    config = transformers.AutoConfig.from_pretrained(save_bart(folder), vocab_size=len(tokenizer))
    return _save(folder, transformers.BartForConditionalGeneration, config, tokenizer)


def save_embedder(folder):
    tokenizer = make_tokenizer("<s> $A </s>")
    config = transformers.BertConfig(vocab_size=len(tokenizer), pad_token_id=1, **SIZES)
    return _save(folder, transformers.BertModel, config, tokenizer)


def save_siglip(folder):
    config = transformers.SiglipConfig(
        text_config={"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 2, **SIZES},
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
    )
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    return _save(folder, transformers.SiglipModel, config, processor)


def save_backbone(folder, family):
    tokenizer = make_tokenizer("<s> $A </s>")
    sizes = SIZES | {"vocab_size": len(tokenizer), "pad_token_id": 1, "initializer_range": 0.1}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 64}
    config = transformers.AutoConfig.for_model(family, **sizes, **relative if family == "deberta-v2" else {})
    model_class = transformers.MODEL_FOR_MASKED_LM_MAPPING[type(config)]
    return _save(folder, model_class, config, tokenizer)


def save_llava(folder, *, next_generation):
    tokenizer = make_tokenizer("<s> $A", sentencepiece=True)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    text_class = transformers.MistralConfig if next_generation else transformers.LlamaConfig
    parts = {
        "vision_config": transformers.CLIPVisionConfig(image_size=32, patch_size=8, **SIZES),
        "text_config": text_class(
            vocab_size=len(tokenizer),
            num_key_value_heads=2,
            initializer_range=0.2,
            bos_token_id=0,
            pad_token_id=1,
            eos_token_id=2,
            **SIZES,
        ),
        "image_token_index": tokenizer.convert_tokens_to_ids("<image>"),
    }
    crop = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    shared = {
        "tokenizer": tokenizer,
        "patch_size": 8,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
        "chat_template": CHAT_TEMPLATE,
    }
    if not next_generation:
        processor = transformers.LlavaProcessor(transformers.CLIPImageProcessor(**crop), **shared)
        config = transformers.LlavaConfig(**parts)
        return _save(folder, transformers.LlavaForConditionalGeneration, config, processor)
    grid = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]}
    processor = transformers.LlavaNextProcessor(
        transformers.LlavaNextImageProcessor(**crop, **grid), **shared
    )
    config = transformers.LlavaNextConfig(**parts, **grid)
    return _save(folder, transformers.LlavaNextForConditionalGeneration, config, processor)


def save_smolvlm(folder):
    tokenizer = make_tokenizer("$A")
    images = transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": 32})
    processor = transformers.Idefics3Processor(
        images, tokenizer, image_seq_len=4, chat_template=CHAT_TEMPLATE
    )
    text = {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "initializer_range": 0.2, **SIZES}
    config = transformers.Idefics3Config(
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        text_config={"model_type": "llama", **text},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=1,
        scale_factor=2,
    )
    return _save(folder, transformers.Idefics3ForConditionalGeneration, config, processor)


def _save(folder, model_class, config, preprocessor):
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    preprocessor.save_pretrained(folder)
    return str(folder)


def tiny_settings(folder):
    """Ordinary settings that shrink every model."""
    return {
        "device": "cpu",
        "precision": "fp32",
        "ocr.engine": "vlm",
        "ocr.max_tokens": 6,
        "reasoner.model": save_llava(folder / "llava", next_generation=False),
        "reasoner.section_tokens": 6,
        "embedder.model": save_embedder(folder / "embedder"),
        "encoder.model": save_bart(folder / "encoder"),
        "encoder.layers": [1],
        "classifier.model": save_bart(folder / "bart"),
        "training.epochs": 2,
        "training.batch_size": 8,
        "training.learning_rate": 0.01,
    }


def write_config(path, values):
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return path


if __name__ == "__main__":
    write_config(Path(sys.argv[1], "tiny.toml"), tiny_settings(Path(sys.argv[1], "models")))
