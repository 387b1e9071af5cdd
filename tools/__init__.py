"""The `opd` command and the stages behind it."""
