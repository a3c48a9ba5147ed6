"""A study: the scenarios, their runs, and the jobs that share them out.

The Snakefile builds one in every cluster job too, so anything slow here is lazy.
"""

import functools
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from gradsleuth.config import baseline, notebook, scenario, sources
from gradsleuth.config.axes import device_kind
from gradsleuth.config.baseline import Accepted
from gradsleuth.config.errors import InputError
from gradsleuth.config.scenario import Scenario, Variant
from gradsleuth.config.schema import Config
from gradsleuth.config.yaml_file import Document
from gradsleuth.records import FORMAT, Limits, PlannedRun, Script, Setting, digest_of, secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.runner import gpu_inventory
from gradsleuth.scheduling import code, effort, environments, matrix, revisions
from gradsleuth.scheduling.effort import Effort
from gradsleuth.scheduling.folder import ResultFolder

VariantName = str
Slug = str  # The name of a scenario or place, made safe by `slug_of`.

MAX_RUNS = 5_000_000
LAUNCH_FOLDER = "GRADSLEUTH_LAUNCH_FOLDER"


class ScenarioPlan(BaseModel):
    """All that the later stages know about a scenario.

    `runs` are those that the `run` jobs do. A diagnosis builds any other run that it needs with `run`.
    """

    format: int = FORMAT
    scenario: Scenario
    scripts: list[Script]
    shown_paths: dict[VariantName, str]
    notebooks: dict[VariantName, notebook.Notebook]
    ignore: list[str]
    limits: Limits
    probe: str
    cluster: bool
    retries: int
    runs: list[PlannedRun]
    effort: Effort = Effort()
    place_digests: dict[Slug, str] = {}  # What a stored run depends on, apart from its script and setting.
    has_gpu: bool = False
    allow_unseeded: bool = False
    fail_on: list[str] = []
    only: list[str] = []  # The symptoms to look for. Empty for all.
    patches: bool = False
    baseline: dict[VariantName, list[Accepted]] = {}
    pythons: dict[str, str] = {}  # By environment, so that a job can run a reference in another.
    on_demand: list[PlannedRun] = Field(default=[], exclude=True)  # Earlier releases listed what may be requested.

    def ignored_in(self, script: Script) -> list[str]:
        return self.ignore + self.scenario.file.variants[script.variant].ignore

    def run(
        self,
        script: Script,
        setting: Setting,
        repeat: int = 0,
        steps: int = 0,
        *,
        equal_draws: bool = False,
        watches: bool = False,
        route: list[int] | None = None,
        between_places: bool = False,
    ) -> PlannedRun:
        """The run with these values, under its id and key."""
        is_control = repeat >= self.effort.repeats
        run = PlannedRun("", "", script.variant, setting, repeat, is_control or self.effort.all_cold, steps=steps)
        run.equal_draws, run.between_places, run.route = equal_draws, between_places, route or []
        if watches:
            run.until_end, run.watch_seconds = self.effort.until_end, self.effort.watch_seconds
        # A lean run keeps few values of its later steps. Triage repeats a whole run when it needs those.
        is_whole_repeat = repeat > 0 and not steps and not is_control
        run.lean = watches or not (self.effort.thorough or is_whole_repeat)
        # Controls are numbered on their own, so that they keep their ids when `repeats` grows.
        number = repeat - self.effort.repeats if is_control else repeat
        identity = [self.scenario.name, script.variant, setting, number, run.cold]
        if steps or run.equal_draws or run.until_end:
            identity += [steps, run.equal_draws, run.until_end]
        if run.watch_seconds or run.route:
            identity += [run.watch_seconds, run.route]
        run.run_id = digest_of(*identity)
        run.key = self.key_of(script, run)
        return run

    def key_of(self, script: Script, run: PlannedRun) -> str:
        place = self.place_digests.get(Place.of(run.setting).slug)
        return digest_of(run.run_id, script.digest, script.revision, place, run.lean, *(["share"] if run.share else []))


@dataclass(frozen=True)
class Execution:
    cluster: bool = False
    retries: int = 0


@dataclass(frozen=True)
class Place:
    """An environment and a device: what one worker can serve."""

    env: str
    device: str

    @classmethod
    def of(cls, setting: Setting) -> "Place":
        return _place(setting["env"], setting["device"])

    @classmethod
    def all_in(cls, axes: matrix.Matrix) -> "dict[Slug, Place]":
        places = itertools.starmap(cls, itertools.product(axes["env"], axes["device"]))
        return {place.slug: place for place in places}

    @functools.cached_property
    def slug(self) -> Slug:
        return slug_of(f"{self.env}_{self.device}")


_place = functools.cache(Place)  # So that its slug is worked out once.


@dataclass(frozen=True)
class _Variant:
    script: Script
    shown_path: str
    notebook: notebook.Notebook | None


def slug_of(name: str) -> Slug:
    """A name that is safe in paths, wildcards and SLURM comments."""
    plain = re.sub(r"[^a-z0-9_.-]", "-", name.lower())[-40:].strip("-.")
    return name if plain == name else f"{plain or 'x'}-{digest_of(name)[:6]}"


class Study:
    """One config applied to its scenarios.

    It checks the input, expands the matrix and makes each scenario's `ScenarioPlan`. The planned runs of a scenario
    in one place are split into shards of `runs_per_job`, and each shard is one job.
    """

    def __init__(
        self, document: Document, *, execution: Callable[[], Execution] = Execution, only: Scenario | None = None
    ) -> None:
        self.document = document
        self.config = config = document.validate(Config)
        self.execution = execution  # Snakemake settles it only after it has read the Snakefile.
        self.folder = ResultFolder(Path(os.path.expanduser(config.results)))
        found = [only] if only else scenario.discover(config.scenarios, config.args, document.place(("scenarios",)))
        self._accepted = baseline.read(Path(os.path.expanduser(config.baseline))) if config.baseline else []
        self.scenarios = {slug_of(one.name): one for one in found}
        self.environments = {
            name: environments.resolve(name, document.place(("matrix", "env", index)))
            for index, name in enumerate(config.axes["env"])
        }
        for one in found:
            self._check_own_environments(one)
        runs_per_setting = config.repeats * sum(len(one.file.variants) for one in found)
        self._refuse_above_limit(matrix.size_of_product(config.axes, config.cross) * runs_per_setting, document)
        kinds = {slug: effort.kind_of(config, one) for slug, one in self.scenarios.items()}
        efforts = {kind: Effort.of(config, kind) for kind in dict.fromkeys(kinds.values())}
        self._efforts = {slug: efforts[kind] for slug, kind in kinds.items()}
        settings = max((one.settings for one in efforts.values()), key=len)
        self._refuse_above_limit(len(settings) * runs_per_setting, document)
        self._settings_per_place = Counter(map(Place.of, settings))
        self.places = {place.slug: place for place in self._settings_per_place}
        self._variants: dict[str, list[_Variant]] = {}

    def _check_own_environments(self, one: Scenario) -> None:
        for name, variant in one.file.variants.items():
            if variant.env and (variant.env not in self.environments or self.environments[variant.env].conda_file):
                where = f"{one.folder / scenario.FILE_NAME}: variants.{name}.env"
                raise InputError(f"{where}: '{variant.env}' must be a Python that `matrix.env` lists.")

    @staticmethod
    def _refuse_above_limit(runs: int, document: Document) -> None:
        if runs > MAX_RUNS:
            raise InputError(
                f"{document.place(('matrix',))}: {runs:,} runs, above the limit of {MAX_RUNS:,} per study. "
                "Take axes out of `cross`, or split the study."
            )

    def shards(self, slug: Slug, place: Place) -> int:
        return -(-self.runs_in(slug, place) // self.config.runs_per_job) if self.is_thorough(slug) else 1

    def is_thorough(self, slug: Slug) -> bool:
        return self._efforts[slug].thorough

    def runs_in(self, slug: Slug, place: Place) -> int:
        """Not counting the control runs."""
        return self._settings_per_place[place] * self.config.repeats * len(self.scenarios[slug].file.variants)

    def plan_request(self, slug: Slug) -> str:
        """What `write_plan` needs. It changes whenever the plan would, without expanding the runs."""
        request = {
            "config": self._planned_config,
            "scenario": self.scenarios[slug].model_dump(mode="json", exclude_defaults=True),
            "execution": vars(self.execution()),
            "digest": digest_of(
                self._place_digests(self.execution().cluster), code.digest("config", "scheduling"), self.scripts(slug)
            ),
        }
        return json.dumps(request)

    def plan(self, slug: Slug, execution: Execution | None = None) -> ScenarioPlan:
        execution = execution or self.execution()
        variants = self._read_variants(slug)
        plan = ScenarioPlan(
            scenario=self.scenarios[slug],
            scripts=[variant.script for variant in variants],
            shown_paths={variant.script.variant: variant.shown_path for variant in variants},
            notebooks={variant.script.variant: variant.notebook for variant in variants if variant.notebook},
            ignore=self.config.ignore,
            limits=self.config.limits,
            probe=code.recording(),
            cluster=execution.cluster,
            retries=execution.retries,
            runs=[],
            effort=self._efforts[slug],
            place_digests=self._place_digests(execution.cluster),
            has_gpu=execution.cluster or gpu_inventory.may_exist(),
            allow_unseeded=self.config.allow_unseeded,
            fail_on=self.config.fail_on,
            only=self.config.only,
            patches=self.config.patches and not self.config.only,
            baseline={
                variant.script.variant: baseline.entries_for(variant.script, self._accepted, repository_root())
                for variant in variants
                if self._accepted
            },
            pythons={name: one.python for name, one in self.environments.items() if not one.conda_file},
        )
        for variant in variants:
            own_env = plan.scenario.file.variants[variant.script.variant].env
            for setting, repeat, steps in plan.effort.planned_runs():
                if own_env in ("", setting["env"]):
                    plan.runs.append(plan.run(variant.script, setting, repeat, steps))
        self._share_out(slug, plan.runs)
        return plan

    def _share_out(self, slug: Slug, runs: list[PlannedRun]) -> None:
        """Gives each run its job. Control runs do not count towards a job's size."""
        counts: Counter[Place] = Counter()
        for run in runs:
            place = Place.of(run.setting)
            shards = self.shards(slug, place)
            run.job = f"{place.slug}.{min(counts[place] * shards // self.runs_in(slug, place), shards - 1)}"
            if run.repeat < self.config.repeats:
                counts[place] += 1

    def count_runs(self) -> int:
        """Reads every script and asks every Python, so that a bad one is refused before any job starts."""
        for environment in self.environments.values():
            _ = environment.digest
        total = 0
        for slug, one in self._efforts.items():
            of_the_matrix = len(one.settings) * one.repeats if one.thorough else 0
            total += (of_the_matrix + (one.cold_control == "on")) * len(self._read_variants(slug))
        return total

    @functools.cached_property
    def _planned_config(self) -> dict[str, object]:
        return self.config.model_dump(exclude={"scenarios", "slurm", "args", "budget"}) | {"matrix": self.config.axes}

    @functools.cached_property
    def _gpu_models(self) -> list[str]:
        return [card.model for card in gpu_inventory.visible()]

    def _place_digests(self, cluster: bool) -> dict[Slug, str]:
        limits = self.config.limits
        # Runs that were skipped for want of a GPU become stale when one appears.
        gpus = "cluster" if cluster else self._gpu_models
        return {
            slug: digest_of(
                self.environments[place.env].digest,
                gpus if device_kind(place.device) == "gpu" else None,
                code.recording(),
                (limits.first_step, limits.max_steps, limits.max_tensor_bytes),
            )
            for slug, place in Place.all_in(self.config.axes).items()
        }

    def _read_variants(self, slug: Slug) -> list[_Variant]:
        if slug not in self._variants:
            variants = self.scenarios[slug].file.variants
            self._variants[slug] = [self._read_variant(slug, name, variant) for name, variant in variants.items()]
        return self._variants[slug]

    def _read_variant(self, slug: Slug, name: str, variant: Variant) -> _Variant:
        folder = self.scenarios[slug].folder
        given = Path(os.path.abspath(folder / variant.script))
        path = given.parent.resolve() / given.name
        module = path.name.removeprefix(scenario.MODULE) if path.name.startswith(scenario.MODULE) else ""
        entry, shown, cells = path.name, _shown(given), None
        if module:
            entry, found = sources.scan_module(path.parent, module)
            shown = entry or path.name
        elif path.suffix.lower() == ".ipynb":
            entry, (text, cells) = f"{path.name}.py", notebook.convert(path)
            found = sources.scan(path.parent, entry, text)
        else:
            found = sources.scan(path.parent, entry, sources.read_source(path))
        inputs = [sources.fingerprint(file) for name in variant.inputs for file in scenario.input_files(folder, name)]
        digest = digest_of(found.files, [secrets.reveal(word) for word in variant.args], inputs)
        launch_folder = os.environ.get(LAUNCH_FOLDER)
        script = Script(
            name, str(path), entry, variant.args, digest, sorted(found.libraries), found.files, launch_folder
        )
        script.module = module
        if cells is None and self.config.workdir == self.scenarios[slug].file.workdir == "command":
            script.workdir = launch_folder or os.getcwd()
        script.confine, script.network = self.config.confine, self.config.network
        script.writable = [environments.absolute(one) for one in self.config.writable]
        script.revision = revisions.current(self.folder.scenario(slug), script)
        return _Variant(secrets.sealed(script), shown, cells)

    def scripts(self, slug: Slug) -> list[Script]:
        return [variant.script for variant in self._read_variants(slug)]

    def script(self, scenario_name: str, variant: VariantName) -> Script:
        return next(script for script in self.scripts(slug_of(scenario_name)) if script.variant == variant)


def repository_root() -> Path:
    """Paths that a team shares start here. Outside a repository, it is the folder of the command."""
    here = Path(os.environ.get(LAUNCH_FOLDER, Path.cwd())).resolve()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def write_plan(request: str, target: Path) -> None:
    given = json.loads(request)
    only = Scenario.model_validate(given["scenario"])
    study = Study(Document(given["config"]), only=only)
    write_atomically(target, study.plan(slug_of(only.name), Execution(**given["execution"])).model_dump_json())


def _shown(path: Path) -> str:
    here = Path(os.environ.get(LAUNCH_FOLDER, Path.cwd()))
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
