"""The framework's parser, handed to the common check."""

from opd_hooks.common.hooks.check import main

from .trainer import parse

if __name__ == "__main__":
    main(lambda flags: vars(parse(flags)))
