"""Tests the commands and snippets in the docs. Only those in `extending.md` train."""

import argparse
import functools
import itertools
import re
import shlex
from pathlib import Path

import pytest

import lit_rl
from docs import api, settings
from lit_rl import cli
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.configuration.yaml_io import find_recipe
from lit_rl.evaluation.inspection import compose_unity_settings
from lit_rl.experiments.sweep_config import read_sweep_config
from lit_rl.experiments.variants import Interval, format_overrides, split_sweep_overrides
from tests.helpers import ROOT, TINY

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
*MODULES, WITHOUT_HYDRA = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"```sh\npython -m lit_rl (.*?)\n```", PAGE)
EXAMPLES = {
    module.splitlines()[0].removeprefix("# "): (module, command)
    for module, command in zip(MODULES, COMMANDS, strict=True)
}


def write_example(name):
    module, command = EXAMPLES[name]
    Path(name).write_text(module, encoding="utf-8")
    return shlex.split(command)


@pytest.mark.parametrize(
    ("name", "priority_exponent"),
    [
        *((name, 0) for name in EXAMPLES if name != "homing.py"),
        ("my_algorithms.py", 0.6),
        ("anchored.py", 0.6),
    ],
)
@pytest.mark.system
def test_user_module_example_trains(name, priority_exponent, capsys, skip_code_generation):
    overrides = [
        *TINY,
        "max_episodes=1",
        "env.goal_size=99",
        f"datamodule.priority_exponent={priority_exponent}",
    ]
    assert main([*write_example(name), *overrides, "compile=true"]) == 0
    out = capsys.readouterr().out
    assert "32-true, compiled" in out and ("Episode 1 scored 40.0" in out) == (name == "my_callbacks.py")


@pytest.mark.system
def test_environment_example_is_learned():
    Path("homing.yaml").write_text(re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[0], encoding="utf-8")
    assert main([*write_example("homing.py"), "compile=false", "run_dir=run"]) == 0
    assert lit_rl.evaluate("run", episodes=64).mean > -6  # standing still scores -38


@pytest.mark.system
def test_without_hydra(capsys):
    exec(WITHOUT_HYDRA, {})
    out = capsys.readouterr().out
    assert "Training on cpu, 32-true, compiled" in out and "episode 2 " in out


PAGES = {file: file.read_text("utf-8") for file in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
PLACEHOLDERS = {"N": "1", "seed=$SLURM_PROCID": "seed=0"}
compose_cached = functools.cache(compose_config)


def find_code_blocks(language, excluded=()):
    pages = (text for file, text in PAGES.items() if file.name not in excluded)
    return [block for text in pages for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


def parse_commands(line):
    """The arguments after each `-m lit_rl`, with optional brackets removed and the first of any choices."""
    argv = shlex.split(re.sub(r"(?<= )\[(.*?)\]", r"\1", line), comments=True)
    for index, argument in enumerate(argv):
        if " -m lit_rl " in argument:  # a nested shell command
            yield from parse_commands(argument)
        elif argv[index : index + 2] == ["-m", "lit_rl"]:
            arguments = itertools.takewhile(lambda argument: argument != "&&", argv[index + 2 :])
            yield tuple(PLACEHOLDERS.get(argument, argument).partition("|")[0] for argument in arguments)


LINES = [
    line for block in find_code_blocks("(?:sh|powershell)") for line in block.replace("\\\n", "").splitlines()
]
LINES += re.findall(r"`(python -m [^`]+)`", "".join(PAGES.values()))


@pytest.mark.parametrize(
    "argv", sorted({argv for line in LINES for argv in parse_commands(line)}), ids=" ".join
)
def test_command_parses_and_its_overrides_are_valid(argv, finished_run):
    for recipe in find_code_blocks("yaml"):
        if name := re.match(r"# (\w+\.yaml)\n", recipe):
            Path(name[1]).write_text(recipe, encoding="utf-8")
    cli.COMMANDS[argv[0]].add_arguments(parser := argparse.ArgumentParser())
    args = vars(parser.parse_intermixed_args(argv[1:]))
    args |= read_sweep_config(args["plan"]) if args.get("plan") else {}
    overrides = [
        argument for argument in args.get("overrides", args.get("positionals", [])) if "=" in argument
    ]
    variants = [overrides]
    if argv[0] in ("compare", "sweep"):
        fixed, search_space = split_sweep_overrides(overrides)
        sample_values = {
            key: values[:2] if isinstance(values, Interval) else values
            for key, values in search_space.items()
        }
        variants = [
            [*fixed, *format_overrides({key: values[index] for key, values in sample_values.items()})]
            for index in (0, -1)
        ]
    recipes = args.get("config") or []
    for variant in variants:
        for recipe in [recipes] if isinstance(recipes, str) else recipes:
            assert compose_cached(find_recipe(recipe), tuple(variant))["algorithm"]
        if "build" in args:
            assert compose_unity_settings(args["build"], variant)["path"] == args["build"]
        elif not recipes:
            unity_overrides = (
                ["env=unity"] if any(argument.startswith("env.path=") for argument in variant) else []
            )
            assert load_run_config(finished_run.path / "config.yaml", [*unity_overrides, *variant])[
                "algorithm"
            ]


@pytest.mark.parametrize(
    "recipe", [text for text in find_code_blocks("yaml") if text.startswith("defaults")], ids=len
)
def test_a_recipe_composes(recipe):
    Path("custom.yaml").write_text(recipe, encoding="utf-8")
    assert compose_config(Path("custom.yaml"))["algorithm"]


@pytest.mark.parametrize(
    "snippet", find_code_blocks("python", excluded=("extending.md", "policies.md")), ids=len
)
def test_a_snippet_runs(snippet, finished_run, monkeypatch):
    """The snippet in `policies.md` is verified against the policy in `test_export.py`."""

    def fit(recipe, *overrides, **keywords):
        compose_config(find_recipe(recipe), [*overrides, *kwargs_to_overrides(keywords)])
        return finished_run

    monkeypatch.setattr(lit_rl, "fit", fit)
    exec(snippet, namespace := {"lit_rl": lit_rl})
    assert namespace.keys() - {"lit_rl", "__builtins__"}


def test_all_links_resolve():
    for file, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (file.parent / path).resolve() if path else file
            assert target.exists(), f"{file.name} links to {path}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in ("", *anchors), f"{file.name} links to {path}#{anchor}"


def test_the_settings_page_is_current():
    assert settings.PAGE.read_text("utf-8") == settings.page(), "Run: python -m docs.settings"


def test_api_page_is_current():
    assert api.PAGE.read_text("utf-8") == api.format_page(), "Run: python -m docs.api"
