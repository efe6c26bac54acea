"""Fuzzes the checkpoint reader with mutated checkpoints that have a valid checksum.

`python -m tests.service.fuzzing N` tries N for each algorithm, under memory and time limits, and exits 1 on a fault.
"""

import collections
import importlib
import math
import pkgutil
import random
import resource
import signal
import sys
import traceback
import warnings

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

import loglip
import loglip_core.v1
from loglip_core.algorithms import registry
from loglip_core.serialization.frame import decode_frame, encode_frame
from tests.service.studies import MIXED

_MAX_BYTES = 2**30  # of address space
_MAX_SECONDS = 5  # of processor time, for one checkpoint

_INTEGERS = [0, 1, 2, 3, -1, 63, 255, 10**4, 10**6, 2**31 - 1, 2**32 - 1, 10**15, 2**63 - 1, 2**64 - 1]
_FLOATS = [0.0, -1.0, 0.5, 1.0, 2.0, 5e-324, 1e-30, 1e30, -1e100, 1e100, 1e300, math.inf, -math.inf, math.nan]
_FLOAT32 = [b"\0\0\0\0", b"\0\0\x80\x3f", b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"\xff\xff\x7f\x7f", b"\1\0\0\0"]


def generate_checkpoints(algorithm):
    """Yield early and late checkpoints of several kinds of study, with pending trials."""
    plane = {"x": loglip.Float(0, 1), "y": loglip.Float(1e-3, 1, log=True)}
    studies = [loglip.Study(plane, direction="minimize", budget=200, algorithm=algorithm, start={"x": 0.5, "y": 1})]
    studies.append(loglip.Study(MIXED, direction="maximize", budget=200, algorithm=algorithm))
    if hasattr(registry.ALGORITHMS[algorithm], "window"):
        options = registry.create_options(algorithm, {"window": 100})
        studies.append(loglip.Study(plane, direction="maximize", algorithm=options))
    for study in studies:
        for count in (3, 25, 110):
            run_trials(study, count)
            study.exchange([], 2)
            yield study.checkpoint()
    if registry.ALGORITHMS[algorithm].has_model:
        yield from _generate_changed_checkpoints(plane)


def _generate_changed_checkpoints(plane):
    """Yield checkpoints with constraints, conditions, steps and safety limits, before and after each change."""
    space = plane | {"c": loglip.Choice([None, (1, 2)]), "n": loglip.Int(1, 9, when={"c": [None]})}
    start = {"x": 0.5, "y": 0.1, "c": (1, 2)}
    for options in [
        {"objectives": {"a": "maximize", "b": "minimize"}, "parameter_constraints": ["x + y <= 1.5"], "budget": 200},
        {"direction": "minimize", "outcome_constraints": ["b <= 1.5 * start.b"], "max_exploration": 0.5, "max_loss": 1},
    ]:
        study = loglip.Study(space, start=start, max_step=4, log=True, **options)
        run_trials(study, 20)
        for trial in study.exchange([], 2):
            study.report_step(trial, 1, 0.5)
        yield study.checkpoint()
        study.discard(3)
        study.update_spec(space=space | {"x": loglip.Float(0.1, 2), "z": loglip.Int(0, 3)}, previous_values={"z": 0})
        yield study.checkpoint()


def _build_outputs(study, value):
    return dict.fromkeys(study.spec.outcomes.names, value)


def run_trials(study, count):
    for _ in range(count):
        for trial in study.exchange([], 1):
            noise = random.Random(trial.seed).gauss(0, 0.1)
            outputs = _build_outputs(study, trial.number % 3 + noise)
            if study.spec.max_step is None or not study.report_step(trial, 1, outputs):
                study.fail(trial) if noise > 0.15 else study.tell(trial, outputs)


def mutate_checkpoint(data, rng):
    message = decode_frame(data)
    state = _parse_state(message.algorithm_state) if rng.random() < 0.6 else None
    for _ in range(rng.choice([1, 1, 2, 4])):
        _mutate_field(*rng.choice(list(_walk_fields(message if state is None else state))), rng)
    if state is not None:
        message.algorithm_state = state.SerializeToString()
    payload = message.SerializeToString()
    return encode_frame(_mutate_bytes(payload, rng) if rng.random() < 0.1 else payload)


_STATES = [
    message_class
    for module in pkgutil.iter_modules(loglip_core.v1.__path__, "loglip_core.v1.")
    for name, message_class in vars(importlib.import_module(module.name)).items()
    if name.endswith("State")
]


def _parse_state(data):
    """Parse `data` as the first state message that leaves no unknown field."""
    for message_class in _STATES:
        try:
            state = message_class.FromString(data)
        except DecodeError:
            continue
        state.DiscardUnknownFields()
        if state.ByteSize() == len(data):
            return state
    return None


def _walk_fields(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        yield message, field
        if field.message_type and not hasattr(value, "keys"):
            present = [*value[:2], *value[-1:]] if hasattr(value, "add") else [value] * message.HasField(field.name)
            for each in present:
                yield from _walk_fields(each)


def _mutate_field(message, field, rng):
    value = getattr(message, field.name)
    try:
        if hasattr(value, "extend") and value:
            index = rng.randrange(len(value))
            if rng.random() < 0.3:
                del value[index]
            elif field.message_type or rng.random() < 0.3:
                value.extend([value[index]] * rng.choice([1, 300]))
            else:
                value[index] = _mutate_value(field, value[index], rng)
        elif field.message_type or hasattr(value, "extend"):
            message.ClearField(field.name)
        else:
            setattr(message, field.name, _mutate_value(field, value, rng))
    except ValueError:  # the field cannot hold that
        pass


def _mutate_value(field, value, rng):
    if field.type == FieldDescriptor.TYPE_BYTES:
        return _mutate_bytes(value, rng)
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice(["", "x", "\0", value * 300, *registry.ALGORITHMS])
    if field.type == FieldDescriptor.TYPE_BOOL:
        return not value
    return rng.choice([value + 1, value - 1, 2 * value, *(_FLOATS if isinstance(value, float) else _INTEGERS)])


def _mutate_bytes(data, rng):
    offset = rng.randrange(len(data) + 1)
    word_offset = offset - offset % 4
    return rng.choice(
        [
            data[:offset],
            data + data,
            data[:offset] + rng.randbytes(1) + data[offset + 1 :],
            data[:word_offset] + rng.choice(_FLOAT32) + data[word_offset + 4 :],
        ]
    )


def check_checkpoint(data):
    """An accepted checkpoint must run, give a finite recommendation, and serialize again.

    The later checkpoint may be rejected, for example if a counter was set just below its limit.
    """
    try:
        study = loglip.Study.restore(data)
    except loglip.BadCheckpoint:
        return "rejected"
    study.get_pareto_front()
    study.get_pending_trials()
    run_trials(study, 8)
    study.update_spec(max_exploration=0.75)
    study.tell_batch([(trial, _build_outputs(study, 1.0)) for trial in study.exchange([], 3)])
    for best in study.get_pareto_front():
        assert math.isfinite(best.mean), "invalid recommendation"
        assert best.low <= best.mean <= best.high, "invalid interval"
    try:
        loglip.Study.restore(study.checkpoint())
    except loglip.BadCheckpoint:
        return "ran, and was rejected later"
    return "ran"


def fuzz_algorithm(algorithm, count, seed):
    outcomes, originals = collections.Counter(), list(generate_checkpoints(algorithm))
    for case in range(seed, seed + count):
        rng = random.Random(case)
        data = mutate_checkpoint(rng.choice(originals), rng)
        signal.setitimer(signal.ITIMER_PROF, _MAX_SECONDS)
        try:
            outcomes[check_checkpoint(data)] += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            outcomes[fault := f"FAULT in {frame.name}, line {frame.lineno}: {type(error).__name__}"] += 1
            if outcomes[fault] == 1:
                print(f"{algorithm}, seed {case}: {traceback.format_exc(-3)}", file=sys.stderr)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return outcomes


def _raise_timeout(*_):
    raise TimeoutError(f"more than {_MAX_SECONDS} s")


def main(count, seed=0, *algorithms):
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_BYTES, _MAX_BYTES))
    signal.signal(signal.SIGPROF, _raise_timeout)
    warnings.simplefilter("error")
    is_ok = True
    for algorithm in algorithms or registry.ALGORITHMS:
        outcomes = fuzz_algorithm(algorithm, int(count), int(seed))
        print(algorithm, dict(outcomes), flush=True)
        is_ok &= set(outcomes) - {"ran, and was rejected later"} == {"ran", "rejected"}
    return not is_ok


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
