"""`compare`: trains variants over several seeds, or loads finished runs, and compares their results."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from filelock import FileLock

from lit_rl.configuration.composition import load_run_config
from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.configuration.query import diff_configs, flatten_config
from lit_rl.configuration.yaml_io import redact_config, to_yaml
from lit_rl.errors import InputError
from lit_rl.experiments.comparison_table import RESULT_FILES, Comparison
from lit_rl.experiments.run_cache import LIMIT_KEYS, RunCache, format_statuses, get_record_path, read_record
from lit_rl.experiments.run_pool import RunPool
from lit_rl.experiments.run_results import RunResult, load_run_result
from lit_rl.experiments.variants import (
    MAX_RUNS,
    Variant,
    compute_short_hash,
    format_overrides,
    iterate_grid,
    split_sweep_overrides,
)
from lit_rl.runs import run_directory
from lit_rl.runs.loading import PathLike, resolve_run_directory
from lit_rl.utils.atomic_io import write_text
from lit_rl.utils.paths import as_path

MAX_VARIANTS = 100
CONFIG_FILE = "settings.yaml"
# Runs that differ only in these keys belong to the same variant.
IGNORED_KEYS = (
    "seed",
    "run_dir",
    "wandb",
    "callbacks.display",
    "callbacks.last_checkpoint",
    "callbacks.statistics",
)


def compare(
    recipes: str | Path | Sequence[str | Path],
    *overrides: str,
    seeds: int = 5,
    jobs: int | None = None,
    output: PathLike | None = None,
    allow: Collection[str] = (),
    **settings: Any,
) -> Comparison:
    """Train each recipe with each combination of the overrides' values, such as "algorithm=ddpg,td3".

    Repeating the call resumes unfinished runs and retrains those whose code has changed.
    `jobs` is the number of runs that train in parallel.
    """
    recipes = [recipes] if isinstance(recipes, str | os.PathLike) else list(dict.fromkeys(recipes))
    fixed, search_space = split_sweep_overrides([*overrides, *kwargs_to_overrides(settings)])
    points = list(map(format_overrides, islice(iterate_grid(search_space), MAX_VARIANTS + 1)))
    variant_count = len(points) * len(recipes)
    if variant_count > MAX_VARIANTS or not 1 <= seeds * variant_count <= MAX_RUNS:
        raise InputError(
            f"A comparison supports at most {MAX_VARIANTS} variants and from 1 to {MAX_RUNS:,} runs."
        )
    variants = []
    for recipe, point in product(recipes, points):
        prefix = [] if point and len(recipes) == 1 else [Path(recipe).stem]
        variants.append(Variant(" ".join([*prefix, *point]), recipe, (*fixed, *point), allow))
    if len({variant.label for variant in variants}) < len(variants):
        raise InputError("Two recipes have the same file name, which is used as the label. Rename one.")
    configs = [variant.config for variant in variants]
    output_directory = as_path(
        output or Path("runs", f"compare-{Path(recipes[0]).stem}-{compute_short_hash(configs)}")
    )
    return train_and_compare(
        variants, seeds, output_directory, RunPool(configs[0], output_directory.name, jobs)
    )


def train_and_compare(
    variants: list[Variant], seeds: int, output_directory: Path, pool: RunPool
) -> Comparison:
    for variant in variants:
        require_run_limit(variant.config)
    for variant in variants:
        reserve_directory(
            output_directory / variant.directory_name, variant.config, allow_limit_increase=True
        )
    cache = RunCache(output_directory, pool)
    # Interleaved by seed, so that all variants train under the same machine load.
    by_seed = zip(*(variant.create_seed_configs(seeds) for variant in variants), strict=True)
    runs = [
        (
            variant,
            config,
            run_directory.Run(output_directory / variant.directory_name / f"seed-{config['seed']}"),
        )
        for configs in by_seed
        for variant, config in zip(variants, configs, strict=True)
    ]
    for _, config, _ in runs:
        cache.create_record(config)  # pins every fingerprint before the first run starts
    cache.archive_outdated_runs(
        (run for variant in variants for run in (output_directory / variant.directory_name).glob("seed-*/")),
        results=[output_directory / name for name in RESULT_FILES],
    )
    finished: list[RunResult] = []

    def train(variant: Variant, config: dict[str, Any], run: run_directory.Run) -> RunResult:
        name = f"{variant.label}, seed {config['seed']}"
        finished.append(result := load_run_result(run, config, cache.train(name, config, run)))
        pool.title = f"{len(finished)} of {len(tasks)} runs finished"
        if result.failure is None:
            pool.log(f"{name}: rolling mean {result.get_final_score(use_evaluations=False):.2f}")
        return result

    tasks = [partial(train, *arguments) for arguments in runs]
    pool.title = f"0 of {len(tasks)} runs finished"
    statuses = format_statuses(Counter(cache.get_status(config, run) for _, config, run in runs))
    pool.log(f"{len(tasks)} runs in {output_directory}, {pool.jobs} in parallel: {statuses}")
    results = pool.run(tasks, cache.verify_active_runs)
    comparison = Comparison(
        {variant.label: results[index :: len(variants)] for index, variant in enumerate(variants)},
        output_directory,
    )
    comparison.write()
    return comparison


def compare_runs(runs: Iterable[PathLike], output: PathLike | None = None) -> Comparison:
    """Runs with the same code whose configs differ only in the seed form a variant. Imports no user code."""
    paths = list({path.resolve(): path for run in runs for path in _list_run_directories(run)}.values())
    if not 1 <= len(paths) <= MAX_RUNS:
        raise InputError(f"A comparison supports from 1 to {MAX_RUNS:,} runs, got {len(paths):,}.")
    groups, code_labels = defaultdict(list), _get_code_labels(paths)
    for path in paths:
        config = load_run_config(path / run_directory.CONFIG)
        flat_config = flatten_config(
            redact_config(config, Path.cwd()), lambda target: target.removeprefix("lit_rl."), IGNORED_KEYS
        )
        groups[frozenset(flat_config), code_labels[path]].append((path, config))
    if len(groups) > MAX_VARIANTS:
        raise InputError(f"A comparison supports at most {MAX_VARIANTS} variants, got {len(groups)}.")
    results, labels = {}, _create_labels([dict(flat_config) for flat_config, _ in groups])
    for label, ((_, code_label), members) in zip(labels, groups.items(), strict=True):
        [(seed, count)] = Counter(config["seed"] for _, config in members).most_common(1)
        if count > 1:
            duplicates = " and ".join(str(path) for path, config in members if config["seed"] == seed)
            raise InputError(f"{duplicates} have the same config and seed, so they are one sample. Omit one.")
        results[label + code_label] = [
            load_run_result(run_directory.Run(path), config) for path, config in members
        ]
    name = f"compare-{compute_short_hash(sorted(str(path.resolve()) for path in paths))}"
    comparison = Comparison(results, as_path(output or Path("runs", name)))
    comparison.write()
    return comparison


def require_run_limit(config: dict[str, Any]) -> None:
    if not (config["max_episodes"] or config["max_steps"] or config["trainer"].get("max_time")):
        raise InputError("The runs have no limit and might never terminate. Set max_episodes or max_steps.")
    if config["callbacks"].get("records") is None:
        raise InputError("callbacks.records must not be null: scores are read from the files it writes.")


def reserve_directory(directory: Path, config: dict[str, Any], allow_limit_increase: bool = False) -> None:
    """Records `config` in `directory`, so that runs with different configs never share the directory."""
    config_file = directory / CONFIG_FILE
    try:
        with FileLock(directory / ".settings.lock"):
            saved_config = load_run_config(config_file) if config_file.exists() else config
            for key, old, new in diff_configs(saved_config, config):
                is_limit_increase = (
                    allow_limit_increase and key in LIMIT_KEYS and (new or math.inf) > (old or math.inf)
                )
                if not is_limit_increase and not key.startswith("wandb."):
                    raise InputError(
                        f"{directory} contains runs with a different {key}. Choose another output directory."
                    )
            write_text(config_file, to_yaml(config))
    except OSError as error:
        raise InputError(f"Failed to write to {directory}: {error.strerror}.") from None


def _list_run_directories(path: PathLike) -> list[Path]:
    """Expands a comparison's output directory to its runs."""
    config_files = sorted(as_path(path).glob(f"*/seed-*/{run_directory.CONFIG}"))
    return [file.parent for file in config_files] or [resolve_run_directory(path)]


def _get_code_labels(run_directories: list[Path]) -> dict[Path, str]:
    """A label suffix for each run. All are empty unless the runs' fingerprints conflict."""
    records = {path: read_record(get_record_path(path.resolve())) for path in run_directories}
    entries = {entry for record in records.values() if record for entry in record.fingerprint.items()}
    version_counts = Counter(name for name, _ in entries)
    if not (conflicts := sorted(name for name, count in version_counts.items() if count > 1)):
        return dict.fromkeys(records, "")
    return {
        path: f" code={compute_short_hash([*map(record.fingerprint.get, conflicts)])}"
        if record
        else " code=unknown"
        for path, record in records.items()
    }


def _create_labels(variants: list[dict[str, str]]) -> list[str]:
    """Lists each differing task or limit key, plus those that make the labels unique, shallowest first."""
    varying = {
        key for variant in variants for key in variant if len({other.get(key) for other in variants}) > 1
    }
    keys = sorted(key for key in varying if key.partition(".")[0] in ("env", *LIMIT_KEYS))
    keys += ["algorithm"] * ("algorithm" in varying)
    for key in sorted(varying, key=lambda key: (key.count("."), key)):
        old_count, new_count = (
            len({tuple(map(variant.get, subset)) for variant in variants}) for subset in (keys, [*keys, key])
        )
        keys += [key] * (new_count > old_count)
    return [
        " ".join(
            f"{key}={variant.get(key, 'null').removeprefix('algorithms.')}" for key in keys or ["algorithm"]
        )
        for variant in variants
    ]
