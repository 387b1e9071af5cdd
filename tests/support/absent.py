"""Running a framework's own code without its GPU libraries.

With `without(folder, names)` on PYTHONPATH, every module under one of the names imports and has any attribute.
"""

import importlib.machinery
import sys
import types
from pathlib import Path


class _Meta(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _anything(name)

    def __call__(cls, *args, **kwargs):
        if "_absent" not in vars(cls):  # a class of the framework's that derives from an absent one
            return super().__call__(*args, **kwargs)
        return args[0] if len(args) == 1 and callable(args[0]) and not kwargs else cls  # it may be a decorator

    def __getitem__(cls, item):
        return cls

    def __iter__(cls):
        return iter(())


def _anything(name):
    return _Meta(name, (), {"_absent": True})


class _Module(types.ModuleType):
    __version__ = "5.0.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, _anything(name))
        return vars(self)[name]


class Absent:
    def __init__(self, names):
        self.prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name, path=None, target=None):
        if f"{name}.".startswith(self.prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


def install(names):
    sys.meta_path.insert(0, Absent(names))


def without(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(f"{Path(__file__).read_text()}\ninstall({list(names)!r})\n")
    return folder
