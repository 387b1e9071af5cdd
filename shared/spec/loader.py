"""Finds config files by name or path, follows `extends`, applies `--set`, and words what is wrong."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from opd.shared.errors import BadInput, choose, nearest, same_name
from opd.shared.files import PACKAGE
from opd.shared.spec import yaml_text
from opd.shared.spec.fields import KeyProblem, local_path
from opd.shared.spec.layout import Layout
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.site import Site
from opd.shared.spec.spec import Spec
from opd.shared.spec.yaml_text import Origin, Text

CONFIG = PACKAGE / "config"
MAX_PARENTS = 16
_BY_FRAMEWORK = "frameworks"

Model = TypeVar("Model", bound=BaseModel)


def builtin_names(kind: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG / f"{kind}s").glob("*.yaml"))


def _find(kind: str, given: str, asking: Path | None = None) -> Path:
    """A built-in name wins over a file of that name; write `./name` to mean the file."""
    names = builtin_names(kind)
    if "/" not in given and (name := same_name(given, names)):
        return CONFIG / f"{kind}s" / f"{name}.yaml"
    where = f"{given.where}: " if isinstance(given, Text) else ""
    if not given.strip() or "\0" in given:
        raise BadInput(f"{where}Give a {kind} by name or path. {nearest('', names)}")
    path = Path(local_path(given))
    for candidate in sorted((path, Path(f"{path}.yaml"), Path(f"{path}.yml")), key=lambda each: each == asking):
        if os.path.exists(candidate) and not candidate.is_dir():  # noqa: PTH110 (never raises)
            return candidate
    if "/" in given or path.suffix in (".yaml", ".yml"):
        raise BadInput(f"{where}There is no {kind} file {path}. Built-in {kind}s: {', '.join(names)}.")
    raise BadInput(f"{where}Unknown {kind} {given!r}. {nearest(given, names)}")


def _merged(base: Any, over: Any, key: str = "", inheriting: bool = True) -> Any:
    """Mappings merge key by key, and anything else replaces."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    names_another = any(name in over and over[name] != base.get(name) for name in ("model", "url"))
    if inheriting and key in ("student", "teacher") and names_another:
        return over  # an inherited revision or parameter count belongs to the inherited model
    keys = {name: name for name in base} | {name: name for name in over}  # the later key remembers the later line
    return {
        name: _merged(base.get(name), over[name], name, inheriting) if name in over else base[name]
        for name in keys.values()
    }


def _layers(kind: str, path: Path, children: tuple[Path, ...] = (), only_own: bool = False) -> list[dict[str, object]]:
    """What the file and those that it extends say, the furthest parent first. `only_own` is without built-ins."""
    if only_own and path.resolve().parent == (CONFIG / f"{kind}s").resolve():
        return []
    if path.resolve() in children:
        circle = " -> ".join(each.name for each in (*children, path))
        raise BadInput(f"{path}: extends itself: {circle}. Name another {kind} in `extends`, or remove that line.")
    if len(children) > MAX_PARENTS:
        raise BadInput(f"{path}: a chain of `extends` is limited to {MAX_PARENTS} parents.")
    own = {"name": path.stem} | yaml_text.read_mapping(path)
    parent = own.pop("extends", None)
    if parent is None:
        return [own]
    if not isinstance(parent, str):
        raise BadInput(f"{path}: extends takes one name or path.")
    return [*_layers(kind, _find(kind, parent, path), (*children, path.resolve()), only_own), own]


def _stacked(layers: Iterable[dict[str, object]]) -> dict[str, object]:
    """An empty section changes nothing. A teacher is the one section that null takes away."""
    stack: dict[str, object] = {}
    for layer in layers:
        said = {key: value for key, value in layer.items() if value is not None or not isinstance(stack.get(key), dict)}
        stack = _merged(stack, said)
    return stack


def _override(setting: str) -> tuple[str, dict[str, object]]:
    """`optimizer.lr=3e-6` as a nested mapping, and the kind of file that it is for."""
    key, equals, text = setting.partition("=")
    parts = key.strip().split(".")
    kind = parts.pop(0) if parts[0] in ("recipe", "layout", "site") else "recipe"
    if not equals or not parts or not all(parts):
        raise BadInput(f"--set {setting}: write KEY=VALUE, such as optimizer.lr=3e-6 or site.time_limit=4h.")
    if len(parts) > yaml_text.MAX_DEPTH or len(text) > yaml_text.MAX_BYTES:
        raise BadInput(f"--set {key[:80]}: over the limit of {yaml_text.MAX_DEPTH} levels or 256 KiB.")
    origin = Origin(f"--set {key.strip()}", Path.cwd(), numbered=False)
    text = text.strip()
    is_yaml = text[:1] in ("[", "{", '"', "'") or text in ("", "null")  # otherwise `a: b #c` is just that text
    value: Any = yaml_text.parse(text, origin) if is_yaml else Text.written(text, origin)
    for part in reversed(parts):
        value = {Text.written(part, origin): value}
    return kind, value


def _brief(text: str) -> str:
    return text if len(text) <= 600 else f"{text[:200]} ... {text[-200:]}"


def _explain(error: ErrorDetails, given: Mapping[str, object], label: str) -> str:
    cause = error.get("ctx", {}).get("error")
    path = [*(part for part in error["loc"] if part != "[key]"), *(cause.path if isinstance(cause, KeyProblem) else ())]
    where = label
    node: Any = given
    for part in path:
        if isinstance(node, dict) and part in node:
            where = getattr(next(key for key in node if key == part), "where", where)
        elif not (isinstance(node, list) and isinstance(part, int) and part < len(node)):
            break
        node = node[part]
    if cause is not None:
        message = str(cause)
    elif error["type"] == "missing":
        message = "this is required"
    else:
        wanted = "should be a section of `key: value` lines" if error["type"] in ("model_type", "dict_type") else None
        wanted = wanted or error["msg"].removeprefix("Input ").split(", unable to")[0]
        message = f"{wanted}, but is {'empty' if error['input'] is None else repr(error['input'])[:80]}"
    key, message = _brief(".".join(map(str, path))), _brief(message)
    return f"{where}: {key}: {message}{'' if message.endswith(('.', '?')) else '.'}"


def validated(model: type[Model], given: Mapping[str, object], label: object) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        raise BadInput("\n".join(_explain(error, given, str(label)) for error in failure.errors()[:10])) from None


def _overrides(kind: str, settings: Sequence[str]) -> dict[str, object]:
    """All the settings for one kind of file, as one layer: their order then matters only for one key given twice."""
    layer: dict[str, object] = {}
    for target, override in map(_override, settings):
        if target == kind:
            layer = _merged(layer, override, inheriting=False)
    return layer


def _without_examples(layers: list[dict[str, object]]) -> list[dict[str, object]]:
    """Under `example_tasks: true`, a file's tasks give way to those of the files that extend it, unless named there."""
    for at, layer in enumerate(layers):
        named = {name for later in layers[at + 1 :] if isinstance(own := later.get("tasks"), dict) for name in own}
        tasks = layer.get("tasks")
        if str(layer.pop("example_tasks", "")).lower() == "true" and named and isinstance(tasks, dict):
            layer["tasks"] = {name: task for name, task in tasks.items() if name in named}
    return layers


def load_recipe(name: str, settings: Sequence[str] = ()) -> Recipe:
    path = _find("recipe", name)
    files = _stacked(_without_examples(_layers("recipe", path)))
    return validated(Recipe, _merged(files, _overrides("recipe", settings)), path)


def _sections(layer: dict[str, object], path: Path) -> dict[str, dict[str, object]]:
    sections = layer.get(_BY_FRAMEWORK) or {}
    if not isinstance(sections, dict) or not all(isinstance(each, dict | None) for each in sections.values()):
        raise BadInput(f"{path}: {_BY_FRAMEWORK}: write a section for each, such as `NAME: {{in_flight: 256}}`.")
    return {name: section or {} for name, section in sections.items()}


def _layer_for(framework: str, layer: dict[str, object], path: Path) -> dict[str, object]:
    own = [section for name, section in _sections(layer, path).items() if same_name(name, [framework])]
    return _stacked([{key: value for key, value in layer.items() if key != _BY_FRAMEWORK}, *own])


def layout_frameworks(name: str, settings: Sequence[str] = ()) -> list[str]:
    """The names under which a layout has values for one framework alone."""
    path = _find("layout", name)
    layers = [*_layers("layout", path), _overrides("layout", settings)]
    return [framework for layer in layers for framework in _sections(layer, path)]


def load_layout(name: str, settings: Sequence[str] = (), framework: str = "") -> Layout:
    """A file's section for `framework` wins over that file's other values, but not over those of a later file."""
    path = _find("layout", name)
    files = _stacked(_layer_for(framework, layer, path) for layer in _layers("layout", path))
    return validated(Layout, _merged(files, _layer_for(framework, _overrides("layout", settings), path)), path)


def _dotted(tree: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


def given_layout_keys(name: str, settings: Sequence[str] = (), framework: str = "") -> set[str]:
    """The dotted keys that the user wrote, in a file of theirs or with `--set`."""
    path = _find("layout", name)
    layers = [*_layers("layout", path, only_own=True), _overrides("layout", settings)]
    return {key for layer in layers for key in _dotted(_layer_for(framework, layer, path))}


def given_recipe_keys(name: str, settings: Sequence[str] = ()) -> set[str]:
    """As `given_layout_keys`."""
    layers = [*_layers("recipe", _find("recipe", name), only_own=True), _overrides("recipe", settings)]
    return {key for layer in layers for key in _dotted(layer)}


def builtin_layouts(framework: str = "") -> list[Layout]:
    return [load_layout(name, framework=framework) for name in builtin_names("layout")]


def load_site(name: str, settings: Sequence[str] = ()) -> Site:
    path = _find("site", name)
    given = {"gpus": yaml_text.read_mapping(CONFIG / "hardware.yaml")}
    for layer in (_stacked(_layers("site", path)), _overrides("site", settings)):
        gpus = layer.pop("gpus", None) or {}
        if isinstance(gpus, dict):
            gpus = {same_name(gpu, given["gpus"]) or gpu: value for gpu, value in gpus.items()}
        given = _merged(given, layer | {"gpus": gpus})
    return validated(Site, given, path)


def default_site() -> str | None:
    """`OPD_SITE`, else the checkout's `config/site.yaml`."""
    saved = CONFIG / "site.yaml"
    return os.environ.get("OPD_SITE") or (str(saved.resolve()) if saved.exists() else None)


def load_spec(
    framework: str, layout: str, recipe: str | None = None, site: str | None = None, settings: Sequence[str] = ()
) -> Spec:
    the_layout = load_layout(layout, settings, framework)
    the_site = load_site(site or default_site() or the_layout.default_site, settings)
    the_recipe = load_recipe(recipe or the_layout.default_recipe, settings)
    if the_layout.executor == "slurm" or the_layout.is_local:  # it says nothing new, and must not upset a resume
        the_layout = the_layout.model_copy(update={"executor": None})
    if the_layout.gpu is not None:
        try:
            the_layout = the_layout.model_copy(update={"gpu": choose("GPU", the_layout.gpu, the_site.gpus)})
        except BadInput as error:
            raise BadInput(f"Layout {the_layout.name}: gpu: {error} A site file can add one under `gpus`.") from None
    the_layout.slots(the_recipe)  # refuses a recipe with more teachers than there is room for
    return Spec(framework=framework, recipe=the_recipe, layout=the_layout, site=the_site)
