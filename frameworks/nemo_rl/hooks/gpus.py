"""Fails unless we were given the machine's first GPUs, in order.

NeMo-RL's Megatron workers take the number that Ray has for their GPU as its place among the visible ones.
"""

import os
import sys


def main(visible: str) -> None:
    first = ",".join(map(str, range(len(visible.split(",")))))
    if visible != first:
        sys.exit(
            f"NeMo-RL's workers can use only a machine's first GPUs, but they would be given {visible}. "
            f"Set CUDA_VISIBLE_DEVICES={first}, or run opd in a container that has only your GPUs."
        )
    print(f"NeMo-RL has GPUs {visible}.")


if __name__ == "__main__":
    main(os.environ["CUDA_VISIBLE_DEVICES"])
