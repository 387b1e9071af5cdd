"""A tiny Qwen3.5 vision-language model, as trainers export it: the whole config, and no vision weights."""

import json


def text_only_export(folder, tokenizer):
    import safetensors.torch
    import torch
    import transformers

    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "max_position_embeddings": 1024,
        "eos_token_id": tokenizer.eos_token_id,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10_000.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    }
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if ".visual." not in name}
    assert len(kept) < len(weights)
    assert "vision_config" in json.loads((folder / "config.json").read_text())
    safetensors.torch.save_file(kept, folder / "model.safetensors", {"format": "pt"})
    return model
