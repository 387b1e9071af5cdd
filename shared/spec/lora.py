"""A recipe's LoRA, which `lora` gives for any framework and `hosted.lora_rank` for the hosted services alone."""

from opd.shared.errors import BadInput
from opd.shared.spec.recipe import Lora, Recipe


def hosted_lora(recipe: Recipe) -> Lora:
    """A service trains a LoRA whether or not the recipe asks for one."""
    return recipe.lora or Lora(rank=recipe.hosted.lora_rank)


def check_one_rank(recipe: Recipe) -> None:
    """For a recipe as it was written. A stored one has every key, given or not."""
    rank, other = hosted_lora(recipe).rank, recipe.hosted.lora_rank
    if "lora_rank" in recipe.hosted.model_fields_set and rank != other:
        raise BadInput(
            f"{recipe.name}: lora.rank is {rank}, but hosted.lora_rank is {other}, here or in a recipe that it "
            f"extends. Give only one of them, or add --set hosted.lora_rank={rank}."
        )
