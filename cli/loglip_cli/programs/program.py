"""The program that `loglip tune` runs: its options as the user gives them, and their validated form."""

import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

from loglip_cli.programs import optional_values
from loglip_cli.programs.injection_check import check_injection
from loglip_cli.programs.scoring import Scorer
from loglip_cli.programs.template import Guard, Template
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Space
from loglip_core.spec import Spec
from loglip_core.trial import Trial

STREAM_NAMES = ("stdout", "stderr")

_MAX_CACHED_INVOCATIONS = 64


@dataclass(frozen=True)
class Program:
    """The options that determine a run's reward. `command`, `env`, `stdin`, `inputs` and `outputs` hold templates."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: str | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)  # The text of each file, by its path in the run directory.
    outputs: Sequence[str] = ()  # Paths in the run directory, or `STREAM_NAMES`.
    patterns: Sequence[str] = ()
    score: str | None = None
    fail_on: Sequence[str] = ()
    sem: str | None = None
    metrics: Mapping[str, str] = field(default_factory=dict)  # The formula of each output, by its name.
    metric_sems: Mapping[str, str] = field(default_factory=dict)
    step: str | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        fields = {name: config[key] for name, key in _CONFIG_KEYS.items() if key in config}
        return cls(config.get("command", []), **fields)


_CONFIG_KEYS = {name: name for name in ("env", "stdin", "score", "fail_on", "sem", "step")} | {
    f"{key}s": key for key in ("input", "output", "pattern", "metric", "metric_sem")
}


class Invocation(NamedTuple):
    """A program's templates without the sections, arguments and variables that one trial leaves out."""

    command: list[Template]
    env: dict[str, Template]
    stdin: Template | None
    inputs: dict[PurePath, Template]


class CompiledProgram:
    """A `Program` with its templates and patterns parsed. Every error that needs no run is raised on construction."""

    def __init__(self, program: Program, spec: Spec, source_directory: Path) -> None:
        checks.require(program.command, "there is no program to run: give it after --, or as `command` in the file")
        self.source_directory, self.max_step, self._space = source_directory, spec.max_step, spec.space
        self._samples = samples = _list_sample_values(spec.space)
        self._invocations: dict[frozenset[Guard], Invocation] = {}  # Those that are checked for `_samples`.
        self._lock = threading.Lock()
        optional_names = optional_values.list_optional_names(spec.space)
        section_names = {*optional_names, *(name for name, each in spec.space.items() if isinstance(each, Choice))}

        def parse(text: str, label: str) -> Template:
            return Template(text, samples, label, section_names)

        self._command = [parse(text, "the command") for text in program.command]
        self.env = {name: parse(text, f"the variable {name}") for name, text in program.env.items()}
        self.stdin = None if program.stdin is None else parse(program.stdin, "the text for stdin")
        self._inputs = {_validate_path(path): parse(text, path) for path, text in program.inputs.items()}
        self.outputs = [parse(path, "the output's name") for path in program.outputs or ["stdout"]]
        self.scorer = _build_scorer(program, spec)

        optional_values.guard_arguments(self._command, optional_names)
        optional_values.guard_variables(self.env.values(), optional_names)
        templates = [*self._command, *self.env.values(), *self._inputs.values(), *filter(None, [self.stdin])]
        self._guards = frozenset(guard for template in templates for guard in template.guards)
        used_names = {placeholder.name for template in templates for placeholder in template.placeholders}
        used_names |= {guard.name for guard in self._guards}
        self.unused_parameters = [name for name in spec.space if name not in used_names]
        for template in [*templates, *self.outputs]:
            optional_values.check_guards(template, optional_names, samples)
            for placeholder in template.placeholders:
                for value in samples[placeholder.name]:
                    template.render_placeholder(placeholder, value)  # Raises if the format does not suit the value.
        for met_guards in self._guards, frozenset[Guard]():
            self._get_checked_invocation(met_guards)

        # Paths of the source directory that a run directory must not mirror, since each run writes its own.
        output_paths = [path for path in _render_constants(self.outputs) if path not in STREAM_NAMES]
        self.excluded_paths = [*self._inputs, *map(_validate_path, output_paths)]
        # Python reuses the bytecode of a module that has the same size and was written in the same second.
        self.excluded_paths += [path.with_name("__pycache__") for path in self._inputs if path.suffix == ".py"]
        # The program, or an interpreter and its script, which may locate inputs and outputs relative to its own file.
        self.program_paths = [*map(PurePath, _render_constants(self._command[:2]))] if self.excluded_paths else []
        self.executable = self._find_executable(self._command[0])

    def get_values(self, trial: Trial, directory: Path) -> dict[str, object]:
        """Return the value of each placeholder name. An inactive parameter's is None."""
        builtin_values = {"seed": trial.seed, "trial": trial.number, "folder": str(directory)}
        return {**builtin_values, **dict.fromkeys(self._space), **trial.params}

    def select_invocation(self, params: Mapping[str, object]) -> Invocation:
        """Return the templates for `params`, or raise `InvalidInput` if an interpreter could misread a value.

        The constructor cannot check every combination of sections, or a value that a later update of the study adds.
        """
        with self._lock:
            for name, samples in self._samples.items():
                if (value := params.get(name)) is not None and _is_unlike_samples(value, samples):
                    samples.append(value)
                    self._invocations.clear()
            met_guards = frozenset(guard for guard in self._guards if guard.is_met(params.get(guard.name)))
            return self._get_checked_invocation(met_guards)

    def _get_checked_invocation(self, met_guards: frozenset[Guard]) -> Invocation:
        def select_nonempty(template: Template) -> Template | None:
            selected = template.select_sections(met_guards)
            return selected if any(selected.parts) or not template.guards else None

        if (invocation := self._invocations.get(met_guards)) is None:
            invocation = Invocation(
                [*filter(None, map(select_nonempty, self._command))],
                {name: selected for name, each in self.env.items() if (selected := select_nonempty(each))},
                self.stdin and self.stdin.select_sections(met_guards),
                {path: each.select_sections(met_guards) for path, each in self._inputs.items()},
            )
            check_injection(*invocation, self._samples)
            if len(self._invocations) < _MAX_CACHED_INVOCATIONS:
                self._invocations[met_guards] = invocation
        return invocation

    def _find_executable(self, first_word: Template) -> str | None:
        """Return the absolute path of a program on the PATH, or None if each run must resolve `first_word` itself."""
        if not first_word.is_constant or "PATH" in self.env or PurePath(first_word.text) in self._inputs:
            return None
        name = first_word.render({})
        path = self.source_directory / name
        found = shutil.which(path.absolute() if os.sep in name else name)
        if found is None:
            if os.sep in name and path.is_file():
                raise InvalidInput(f"{name} is not executable; use chmod +x, or name its interpreter first")
            hint = f"; write ./{name} for the file here" if name and path.is_file() else ""
            hint = "; pass arguments separately, or name a shell, as in sh -c '...'" if " " in name else hint
            hint = f"; a variable is set with --env {name}" if re.match(r"\w+=", name) else hint
            raise InvalidInput(f"there is no program {name!r}{hint}")
        return None if os.sep in name else str(Path(found).absolute())


def _build_scorer(program: Program, spec: Spec) -> Scorer:
    if program.sem is not None or program.metric_sems:
        spec.require_model("--sem" if program.sem is not None else "--metric-sem")
    checks.require(
        program.step is None or spec.max_step, "--step needs --max-step, the step at which a run is complete"
    )
    scorer = Scorer(
        program.patterns,
        program.score,
        program.fail_on,
        spec.space,
        program.sem,
        output_names=spec.outcomes.names,
        metrics=program.metrics,
        metric_sems=program.metric_sems,
        step=program.step,
    )
    has_steps = spec.max_step is None or scorer.step_keys
    checks.require(has_steps, "--max-step needs --step here, since the objective is not read from the output")
    return scorer


def _is_unlike_samples(value: object, samples: Sequence[object]) -> bool:
    """Return False if a check of `samples` covers `value`. Of a number, only the sign can matter to an interpreter."""
    if isinstance(value, int | float):
        return value < 0 and not any(isinstance(each, int | float) and each < 0 for each in samples)
    return value not in samples


def _render_constants(templates: Sequence[Template]) -> list[str]:
    """Return the text of each template that has no placeholder or section."""
    return [template.render({}) for template in templates if template.is_constant]


def _validate_path(text: str) -> PurePath:
    path = PurePath(text)
    is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
    checks.require(is_inside, f"{text!r} must be a relative path with no '..', since each run has its own")
    return path


def _list_sample_values(space: Space) -> dict[str, list[object]]:
    """Return, for each placeholder name, the values with which to validate templates: all choices, or both bounds."""
    samples: dict[str, list[object]] = {}
    for name, parameter in space.items():
        values = parameter.values if isinstance(parameter, Choice) else map(parameter.to_value, (0.0, 1.0))
        samples[name] = [value for value in values if value is not None] or [0]
    samples.setdefault("seed", [0])
    samples.setdefault("trial", [0])
    # A run directory is below the working directory, and the rest of its path has no special characters.
    samples.setdefault("folder", [str(Path.cwd())])
    return samples
