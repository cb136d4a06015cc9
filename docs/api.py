"""Generates `api.md` from signatures and docstrings. Run it from the checkout: `python -m docs.api`."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# API reference

The public Python names. [Settings](settings.md) describes the arguments of every built-in algorithm, network,
datamodule, environment and callback, and [Extending](extending.md) has examples.
A name that no page shows is internal.

`python -m docs.api` generates this page from the source."""

# By section: each name below `lit_rl`, with the members to list. "*" is every public member.
SECTIONS = {
    "Commands": dict.fromkeys(
        (
            "fit",
            "resume",
            "evaluate",
            "play",
            "report",
            "export",
            "load_policy",
            "compare",
            "compare_runs",
            "sweep",
        ),
        "",
    ),
    "Results": {"Run": "*", "evaluation.scoring.EvaluationResult": "*", "InputError": ""},
    "Algorithms": {
        "algorithms.Agent": "action_distribution has_centralized_critic policy_delay update "
        "get_target_pairs seats minimize minimize_together get_distribution",
        "algorithms.OffPolicy": "q combine mean_over_samples",
        "algorithms.OnPolicy": "value",
        "algorithms.Batch": "*",
        "algorithms.RolloutBatch": "*",
        "networks.distributions.Distribution": "*",
    },
    "Callbacks": {
        "callbacks.RLCallback": "*",
        "progress.Progress": "iterations env_steps steps updates episodes score",
        "progress.Episode": "*",
        "data.transitions.Transitions": "*",
    },
    "Environments": {
        "envs.Environment": "*",
        "envs.Step": "*",
        "envs.ScoreRule": "*",
        "specs.EnvSpec": "observations action obs_size action_size",
        "specs.ObservationSpec": "name shape dtype kind",
        "specs.ActionSpec": "continuous_size discrete_branches bounds",
        "errors.SceneClosed": "",
        "errors.PlayerError": "",
    },
}


def format_page() -> str:
    blocks = [INTRODUCTION]
    for title, entries in SECTIONS.items():
        blocks.append(f"## {title}")
        for name, members in entries.items():
            blocks += _format_entry(f"lit_rl.{name}", members.split())
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_entry(name: str, members: list[str]) -> Iterator[str]:
    module, _, attribute = name.rpartition(".")
    source = textwrap.dedent(inspect.getsource(pkgutil.resolve_name(f"{module}:{attribute}")))
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    yield f"### `{name}`"
    if isinstance(node, ast.FunctionDef):
        yield f"`{_format_signature(node)}`"
    summary, _, arguments = re.sub("Attributes:", "Args:", ast.get_docstring(node) or "").partition("Args:")
    yield summary.strip()
    entries = re.findall(r"^    (\w+(?:, \w+)*): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    yield "\n".join(f"- `{key}`: {' '.join(text.split())}" for key, text in entries)
    if isinstance(node, ast.ClassDef):
        descriptions = dict(_describe_members(node, source.splitlines()))
        names = [key for key in descriptions if key[0] != "_"] if members == ["*"] else members
        yield "\n".join(f"- {descriptions[key]}" for key in names)


def _describe_members(node: ast.ClassDef, lines: list[str]) -> Iterator[tuple[str, str]]:
    """An attribute is described by the string after it, or by the comment on its line."""
    for member, following in pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef):
            is_property = any("property" in ast.unparse(decorator) for decorator in member.decorator_list)
            signature = (
                f"{member.name}: {ast.unparse(member.returns)}" if is_property and member.returns else None
            )
            name, signature, text = (
                member.name,
                signature or _format_signature(member),
                ast.get_docstring(member),
            )
        elif isinstance(member, ast.Assign | ast.AnnAssign):
            signature = ast.unparse(member)
            name, text = re.split(r"\W", signature)[0], lines[member.lineno - 1].partition("  # ")[2]
            if isinstance(following, ast.Expr):
                text = ast.literal_eval(following.value)
        else:
            continue
        yield name, f"`{signature}`" + (f": {' '.join(text.split())}" if text else "")


def _format_signature(node: ast.FunctionDef) -> str:
    parameters = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    return f"{node.name}({parameters}) -> {ast.unparse(node.returns) if node.returns else 'None'}"


if __name__ == "__main__":
    PAGE.write_text(format_page(), encoding="utf-8")
