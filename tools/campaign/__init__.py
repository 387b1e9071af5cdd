"""A campaign: the stages that take a recipe to a finished run folder."""
