"""Tiny models with random weights, of the real classes and saved as real checkpoints."""

import json
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from m3h_local.files import RESOURCES
from tests.support.overrides import VLM_READS

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | upper }}: "
    "{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}<image>\n{% else %}{{ part['text'] }} {% endif %}"
    "{% endfor %}{% endfor %}"
)
SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
# Pairs of heads share their keys, as in SmolVLM and Mistral.
GROUPED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


def make_tokenizer(template, *, sentencepiece=False, words=1500):
    lines = (RESOURCES / "starter" / "anxiety.jsonl").read_text(encoding="utf-8").splitlines()
    corpus = [" ".join(map(str, json.loads(line).values())) for line in lines if "mental_state" in line]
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


def save_word_counter(folder, texts, distinct):
    """An embedder that averages a random vector for each word. The `distinct` ones stand far apart."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(
        [*texts, *distinct], trainers.WordLevelTrainer(special_tokens=["<unk>", "<pad>"])
    )
    words = transformers.TokenizersBackend(tokenizer_object=tokenizer, unk_token="<unk>", pad_token="<pad>")
    torch.manual_seed(0)
    sizes = SIZES | {"hidden_size": 192, "num_hidden_layers": 0}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), pad_token_id=1, **sizes))
    for table in (model.embeddings.position_embeddings, model.embeddings.token_type_embeddings):
        torch.nn.init.zeros_(table.weight)
    vectors = model.embeddings.word_embeddings.weight.data
    vectors[:, : len(distinct)] = 0
    vectors[words.convert_tokens_to_ids(distinct)] += 0.6 * torch.eye(len(distinct), vectors.shape[1])
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def save_siglip(folder, *, with_tokenizer=False):
    tokenizer = make_tokenizer("$A </s>")
    if with_tokenizer:
        tokenizer.save_pretrained(folder)
    config = transformers.SiglipConfig(
        text_config={
            "vocab_size": len(tokenizer) if with_tokenizer else 8,
            "bos_token_id": 0,
            "eos_token_id": 2,
            **SIZES,
        },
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


def save_llava(folder, *, next_generation, text=None):
    tokenizer = make_tokenizer("<s> $A", sentencepiece=True)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    text = text or {"model_type": "mistral" if next_generation else "llama", "num_key_value_heads": 2}
    parts = {
        "vision_config": transformers.CLIPVisionConfig(image_size=32, patch_size=8, **SIZES),
        "text_config": language_model(tokenizer, text),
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


def language_model(tokenizer, text):
    tokens = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    return {"vocab_size": len(tokenizer), "initializer_range": 0.2, **tokens, **SIZES, **text}


def save_smolvlm(folder, text=None, generation=1):
    tokenizer, family = make_tokenizer("$A"), "Idefics3" if generation == 1 else "SmolVLM"
    parts = [getattr(transformers, f"{family}ImageProcessor")(max_image_size={"longest_edge": 32}), tokenizer]
    if generation == 2:
        tokenizer.add_special_tokens({"additional_special_tokens": ["<image>", "<fake_token_around_image>"]})
        parts.append(transformers.SmolVLMVideoProcessor())
    processor = getattr(transformers, f"{family}Processor")(
        *parts, image_seq_len=4, chat_template=CHAT_TEMPLATE
    )
    config = getattr(transformers, f"{family}Config")(
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        text_config=language_model(tokenizer, text or {"model_type": "llama", **GROUPED_HEADS}),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=1,
        scale_factor=2,
    )
    return _save(folder, getattr(transformers, f"{family}ForConditionalGeneration"), config, processor)


def _with_marks(**marks):
    tokenizer = make_tokenizer("$A")
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer, **SPECIAL_TOKENS, extra_special_tokens=marks
    )


def save_qwen(folder):
    """Its positions have three axes."""
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>", "vision_start": "<|vision_start|>"}
    tokenizer = _with_marks(**{f"{name}_token": mark for name, mark in marks.items()})
    processor = transformers.Qwen2_5_VLProcessor(
        transformers.Qwen2VLImageProcessor(patch_size=8, size={"shortest_edge": 256, "longest_edge": 4096}),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=CHAT_TEMPLATE.replace("<image>", "<|vision_start|><|image_pad|>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.Qwen2_5_VLConfig(
        vision_config=vision | {"patch_size": 8, "window_size": 32, "fullatt_block_indexes": [1]},
        text_config=language_model(tokenizer, GROUPED_HEADS | {"rope_parameters": rope}),
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    return _save(folder, transformers.Qwen2_5_VLForConditionalGeneration, config, processor)


def save_gemma(folder):
    """It has a sliding window, and attends both ways within a picture."""
    tokenizer = _with_marks(image_token="<soft>", boi_token="<image>", eoi_token="</image>")
    images = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.Gemma3Processor(images, tokenizer, CHAT_TEMPLATE, image_seq_length=4)
    layers = {"head_dim": 16, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
    config = transformers.Gemma3Config(
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        text_config=language_model(tokenizer, GROUPED_HEADS | layers),
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("image", "boi", "eoi")},
    )

    def build(config):
        model = transformers.Gemma3ForConditionalGeneration(config)
        # It starts as zeros, which would hide the picture.
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
        return model

    return _save(folder, build, config, processor)


def save_internvl(folder):
    marks = {"start_image": "<img>", "end_image": "</img>", "context_image": "<image>", "video": "<video>"}
    tokenizer = _with_marks(**{f"{name}_token": mark for name, mark in marks.items()})
    processor = transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer,
        transformers.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=CHAT_TEMPLATE,
    )
    config = transformers.InternVLConfig(
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        text_config=language_model(tokenizer, {"model_type": "qwen2", **GROUPED_HEADS}),
        image_token_id=tokenizer.context_image_token_id,
    )
    return _save(folder, transformers.InternVLForConditionalGeneration, config, processor)


def save_paligemma(folder):
    """It has no chat template."""
    tokenizer, images = (
        make_tokenizer("$A"),
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}),
    )
    images.image_seq_length = 16
    processor = transformers.PaliGemmaProcessor(images, tokenizer)
    config = transformers.PaliGemmaConfig(
        vision_config={"image_size": 32, "patch_size": 8, "vision_use_head": False, **SIZES},
        text_config=language_model(tokenizer, {"model_type": "gemma", "head_dim": 16, **GROUPED_HEADS}),
        image_token_index=processor.image_token_id,
        projection_dim=64,
        tie_word_embeddings=False,
    )
    return _save(folder, transformers.PaliGemmaForConditionalGeneration, config, processor)


def _save(folder, model_class, config, preprocessor):
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    preprocessor.save_pretrained(folder)
    return str(folder)


def tiny_settings(folder):
    """The shipped defaults, with every model shrunk. PaddleOCR's weights are in paddle_weights.py."""
    return {
        "device": "cpu",
        "ocr.max_tokens": 6,
        "reasoner.model": save_llava(folder / "llava", next_generation=False),
        "reasoner.section_tokens": 6,
        "embedder.model": save_embedder(folder / "embedder"),
        "multilingual.model": "",
        "ocr.script_model": "",
        "encoder.model": save_bart(folder / "encoder"),
        "encoder.layers": [1],
        "picture.model": save_siglip(folder / "siglip", with_tokenizer=True),
        "classifier.model": save_bart(folder / "bart"),
        "training.epochs": 2,
        "training.batch_size": 8,
        "training.learning_rate": 0.01,
    }


def write_config(path, values):
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return path


if __name__ == "__main__":
    # For an installation that has no PaddleOCR.
    write_config(Path(sys.argv[1], "tiny.toml"), tiny_settings(Path(sys.argv[1], "models")) | VLM_READS)
