"""What verl needs to train with no GPU. It enters through verl's registries, and replaces no function of verl's."""
