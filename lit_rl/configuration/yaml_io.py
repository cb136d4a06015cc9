"""Finding, reading and writing YAML files."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from lit_rl import configs
from lit_rl.configuration.config import KeyPath, get_references, replace_values
from lit_rl.configuration.portable_paths import get_paths, make_portable
from lit_rl.errors import InputError, format_suggestion
from lit_rl.utils.paths import as_path
from lit_rl.utils.run_detection import is_run_directory

BUILTIN_CONFIG_DIRECTORY = Path(configs.__file__).parent
SUFFIXES = (".yaml", ".yml")
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 100_000, 32
OCTAL_OR_BASE_60 = re.compile(r"[-+]?0[0-7_]{2,}|.*:.*")


def find_recipe(name: str | Path) -> Path:
    """`name` is a path or a built-in recipe. The working directory has priority, unless it is a run."""
    path = as_path(name)
    paths = [path] if path.suffix in SUFFIXES else [path, Path(f"{path}.yaml")]
    builtin_paths = [BUILTIN_CONFIG_DIRECTORY / relative_path for relative_path in paths]
    candidates = [*builtin_paths, *paths] if is_run_directory(Path.cwd()) else [*paths, *builtin_paths]
    for candidate in (*candidates, Path(f"{path}.yml")):
        if candidate.is_file():
            return candidate
    sibling_names = [str(file) for suffix in SUFFIXES for file in path.parent.glob(f"*{suffix}")]
    builtin_names = [file.name for file in BUILTIN_CONFIG_DIRECTORY.glob("*.yaml")]
    raise InputError(
        f"Recipe or file '{name}' not found. {format_suggestion(str(path), {*sibling_names, *builtin_names})}"
    )


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config.")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8: {error}") from None


def read_yaml(path: Path) -> DictConfig:
    if not (content := parse_yaml(read_text(path), path)):
        raise InputError(f"{path} is empty.")
    return content


def parse_yaml(text: str, path: Path) -> DictConfig:
    try:
        _check_nodes(yaml.compose(text, yaml.SafeLoader))
        content = OmegaConf.create(text)
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}, {_format_yaml_error(error)}.") from None
    except Exception as error:  # PyYAML propagates any conversion error, as for `!!bool x`
        raise InputError(f"{path} is not valid YAML: {shorten_message(error)}") from None
    assert isinstance(content, DictConfig)
    return content


def shorten_message(message: object) -> str:
    return textwrap.shorten(str(message), 500, placeholder=" ...")


def _check_nodes(root: yaml.Node | None) -> None:
    """Counts aliases at their expanded size, since OmegaConf copies them."""

    def make_error(problem: str, node: yaml.Node) -> yaml.YAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

    if root is None or root.tag.endswith(":null"):
        return
    if not isinstance(root, yaml.MappingNode):
        raise make_error("the file must contain 'key: value' settings", root)
    nodes: list[tuple[yaml.Node, int]] = [(root, 0)]
    for node, depth in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes += [(value, depth + 1) for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            nodes += [(item, depth + 1) for item in node.value]
        elif node.tag.endswith(":int") and OCTAL_OR_BASE_60.fullmatch(node.value):
            number = yaml.safe_load(node.value)
            raise make_error(f"YAML reads {node.value} as {number}. Write a plain number, or quote it", node)
        if depth > MAX_DEPTH or len(nodes) > MAX_VALUES:
            raise make_error(f"a config may have {MAX_VALUES:,} values, nested {MAX_DEPTH} deep", node)


def _format_yaml_error(error: yaml.MarkedYAMLError) -> str:
    assert error.problem_mark is not None
    line, problem = error.problem_mark.line + 1, shorten_message(error.problem)
    if "'\\t'" in problem:
        return f"line {line}: YAML requires spaces here, not a tab"
    if "double-quoted" in str(error.context) and "escape" in problem:
        return f"line {line}: {problem}. Put text with backslashes in single quotes"
    if problem.startswith("but "):
        problem = f"{error.context}, {problem}"
    if error.context_mark is not None and "scanning" in str(error.context):  # detected on a later line
        line = error.context_mark.line + 1
    return f"line {line}: {problem}"


def to_yaml(config: dict[str, Any], directory: Path | None = None) -> str:
    """The text of a saved config. Given the file's `directory`, it has no absolute input path."""
    text = OmegaConf.to_yaml(export_config(config, directory))
    if len(text.encode()) > MAX_BYTES:  # it could not be read again
        raise InputError(f"Cannot save the config: it is larger than {MAX_BYTES:,} bytes.")
    return text


def export_config(config: dict[str, Any], directory: Path | None = None) -> dict[str, Any]:
    """The content of `to_yaml`: references are interpolations, and all other text is escaped."""
    expressions = {key: reference.expression for key, reference in get_references(config).items()}
    expressions.pop(("run_dir",), None)
    return replace_values(escape_interpolations(redact_config(config, directory)), expressions)


def redact_config(config: dict[str, Any], directory: Path | None = None) -> dict[str, Any]:
    """`config` without values from environment variables, and with paths relative to `directory`."""
    values: dict[KeyPath, Any] = {}
    if directory is not None:
        values |= {key: make_portable(path, directory) for key, path in get_paths(config).items()}
    values |= {
        key: reference.expression for key, reference in get_references(config).items() if reference.is_private
    }
    if ("run_dir",) in values or Path(config.get("run_dir") or "").is_absolute():
        values["run_dir",] = None
    return replace_values(config, values)


def escape_interpolations(value: Any) -> Any:
    """`value` with every `${` escaped, so that OmegaConf returns it unchanged and evaluates nothing."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
