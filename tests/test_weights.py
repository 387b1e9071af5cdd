import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from opd.shared import weights
from opd.shared.errors import BadInput

pytestmark = pytest.mark.slow


def moe(seed):
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 16,
        "moe_intermediate_size": 8,
        "num_experts": 12,
        "num_experts_per_tok": 2,
        "vocab_size": 32,
    }
    config = transformers.Qwen3MoeConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=1, initializer_range=0.5
    )
    return transformers.Qwen3MoeForCausalLM(config).eval()


@pytest.fixture
def folders(tmp_path):
    """A base with fused experts and an MTP head, in two shards, and a teacher that stores each expert apart."""
    base, teacher = tmp_path / "base", tmp_path / "teacher"
    moe(0).config.save_pretrained(base)
    tensors = moe(0).state_dict()
    save_file({name: each for name, each in tensors.items() if "layers.0" in name}, base / "model-1.safetensors")
    rest = {name: each for name, each in tensors.items() if "layers.0" not in name}
    save_file(rest | {"mtp.fc.weight": torch.ones(3, dtype=torch.bfloat16)}, base / "model-2.safetensors")
    moe(1).save_pretrained(teacher)
    assert "model.layers.0.mlp.experts.11.up_proj.weight" in weights.tensors_in(teacher)
    return teacher, base


def test_a_fused_teacher_gives_the_same_logits(folders, tmp_path):
    teacher, base = folders
    assert weights.needs_fusing(teacher, base)
    weights.conform(teacher, base, tmp_path / "fused")
    assert weights.tensors_in(tmp_path / "fused").keys() == weights.tensors_in(base).keys()
    assert not weights.needs_fusing(tmp_path / "fused", base)
    assert load_file(tmp_path / "fused" / "model-2.safetensors")["mtp.fc.weight"].tolist() == [1, 1, 1]
    ids = torch.arange(32)[None]
    assert torch.allclose(
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "fused")(ids).logits, moe(1)(ids).logits, atol=1e-4
    )
    assert weights.same_weights(base, base)
    assert not weights.same_weights(tmp_path / "fused", base)


@pytest.mark.parametrize("fault", ["is missing", "has shape", "cut short"])
def test_a_damaged_model_is_refused_and_nothing_is_written(folders, tmp_path, fault):
    teacher, base = folders
    path, name = teacher / "model.safetensors", "model.layers.1.mlp.experts.3.down_proj.weight"
    tensors = {key: each.clone() for key, each in load_file(path).items()}
    piece = tensors.pop(name)
    save_file(tensors | ({name: piece.T.contiguous()} if fault == "has shape" else {}), path)
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BadInput, match=fault):
        weights.conform(teacher, base, tmp_path / "fused")
    assert not (tmp_path / "fused").exists()


@pytest.mark.parametrize("larger", [{"num_hidden_layers": 3}, {"num_experts": 16}, {"hidden_size": 32}])
def test_a_larger_teacher_is_not_cut_to_the_bases_layout(folders, tmp_path, larger):
    config = moe(0).config
    config.update(larger)
    transformers.Qwen3MoeForCausalLM(config).save_pretrained(tmp_path / "larger")
    assert not weights.needs_fusing(tmp_path / "larger", folders[1])
