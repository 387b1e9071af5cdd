#!/usr/bin/env python3
"""The same as `opd benchmark`."""

if __name__ == "__main__":
    from _shim import run  # type: ignore[import-not-found]

    run("benchmark")
