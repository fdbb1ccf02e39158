"""Tiny networks with random weights, which need no download."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from cbir_spark.features.embedding import samples

SIDE, TOKENS = 64, 16
LAYERS = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VIT = LAYERS | {"image_size": SIDE, "patch_size": 16}
STAGES = {"hidden_sizes": [8, 8, 16, 24], "depths": [1] * 4, "image_size": SIDE}


def saved(name, config, folder, **processing):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    kind(kind.config_class(**config)).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": SIDE} | processing
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


def with_text_tower(name, folder):
    """It knows the words of the sample texts."""
    words = sorted({word for text in samples.texts() for word in text.split()})
    numbers = {word: number for number, word in enumerate(["<pad>", "<unk>", *words, "<eos>"])}
    tokenizer, end = Tokenizer(models.WordLevel(numbers, "<unk>")), numbers["<eos>"]
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", end)])
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "<eos>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(
        folder
    )
    text = LAYERS | {"vocab_size": len(numbers), "max_position_embeddings": TOKENS}
    text |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": end}
    return saved(name, {"text_config": text, "vision_config": VIT}, folder)
