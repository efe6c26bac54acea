"""Calls every public method of the remote SDK of release 0.1.0, and checks the responses.

Usage, in an environment that holds that release: python -I released_sdk_program.py blocking|asyncio ADDRESS
"""

import asyncio
import contextlib
import inspect
import sys

import loglip
from loglip import Choice, Float, Int, Status, Tree, aio

SPACE = {
    "x": Float(0, 1),
    "rate": Float(1e-5, 0.1, log=True),
    "n": Int(2, 11, step=3),
    "solver": Choice(["größe", 1, 1.0, True]),
    "ad": Tree({"sport": ["tennis", "golf"], "home": ["lamp"]}),
}
START = {"x": 0.123456789012, "rate": 0.001, "n": 5, "solver": True, "ad": "golf"}
ALGORITHMS = [
    loglip.Guided(window=50, share_seeds=False),
    loglip.LogLi(window=50),
    loglip.LogLiPaper(lipschitz=2, noise=0.1, delta=0.05, pulls=4, slack=2),
    loglip.Hoo(noise=0.1),
    loglip.Zooming(noise=0.1),
    loglip.ABLiN(noise=0.1, edges=(0.5, 0.25)),
    loglip.Ucb1(points=3),
]
called_methods = set()


class AwaitableProxy:
    """Makes each method of a client or study awaitable, collects iterators into lists, and records the call."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        async def call_method(*arguments, **options):
            called_methods.add((type(self.target), name))
            value = getattr(self.target, name)(*arguments, **options)
            if inspect.isasyncgen(value):
                return [item async for item in value]
            value = await value if inspect.isawaitable(value) else value
            if isinstance(value, loglip.Study | aio.Study):
                return AwaitableProxy(value)
            return list(value) if inspect.isgenerator(value) else value

        return call_method


@contextlib.contextmanager
def expect_error(error_class, message_part=""):
    try:
        yield
    except error_class as error:
        message = str(error)
    else:
        raise AssertionError(f"expected {error_class.__name__}")
    assert message_part in message, message


def evaluate(trial):
    return (trial.params["x"] - 0.3) ** 2


async def finish_study(study):
    if isinstance(study.target, aio.Study):
        return [await study.tell(trial, evaluate(trial)) async for trial in study.target]
    return [await study.tell(trial, evaluate(trial)) for trial in study.target]


async def check_trial_lifecycle(client):
    options = {"direction": "minimize", "budget": 6, "seed": 2**64 - 1, "start": START, "log": True, "max_pending": 9}
    study = await client.create_study("lifecycle", SPACE, **options)
    assert (await client.create_study("lifecycle", SPACE, **options)).target.spec == study.target.spec
    assert (await client.study("lifecycle")).target.spec == loglip.Study(SPACE, **options).spec
    assert await study.best() is None

    first = await study.ask(lease=600)
    assert (first.number, repr(first.params)) == (0, repr(START))
    assert await study.renew(first, 600)
    assert await study.release(first)
    assert not await study.renew(first)
    assert await study.ask() == first
    assert await study.tell(first, 5.0, metrics={"steps": 7})
    assert not await study.tell(first.id, 6.0)

    batch = await study.ask_batch(4, lease=600)
    assert await study.fail(batch[0], "diverged")
    assert await study.tell_batch([(batch[1], 1.0), (batch[2].id, 2.0), (first, 0.0)]) == [True, True, False]
    (last,) = await study.exchange([(batch[3], 3.0)], 5, lease=600)
    with expect_error(loglip.NothingNow):
        await study.ask(timeout=0)
    assert await study.status() == Status(completed=4, failed=1, pending=1, budget=6, abandoned=0, added=0)
    assert await study.exchange([(last, 4.0)]) == []
    with expect_error(loglip.Finished):
        await study.ask()

    await study.add([(START | {"x": 0.5}, 0.5), (START | {"x": 1.0}, None)])
    log = await study.log()
    assert [record.reward for record in log] == [5.0, None, 1.0, 2.0, 3.0, 4.0, 0.5, None]
    assert [record.number for record in log] == [0, 1, 2, 3, 4, 5, None, None]
    assert [(row.params, row.seed) for row in log[:6]] == [(each.params, each.seed) for each in (first, *batch, last)]
    assert (log[0].metrics, log[1].reason) == ({"steps": 7}, "diverged")
    best = await study.best()
    assert best.params.keys() == SPACE.keys()
    assert best.low <= best.mean <= best.high
    assert best.start.params == START

    await study.extend(4)
    assert await finish_study(study) == [True] * 4
    assert await study.status() == Status(completed=9, failed=1, pending=0, budget=10, abandoned=0, added=2)
    if isinstance(study.target, loglip.Study):
        await study.extend(5)
        assert await study.optimize(evaluate, progress=False) == await study.best()
        assert (await study.status()).completed == 14


async def check_study_management(client):
    study = await client.study("lifecycle")
    with expect_error(loglip.BadCheckpoint, "newer loglip"):  # This client decodes a checkpoint before it sends it.
        await client.restore("copy", await study.checkpoint())
    local = loglip.Study(SPACE, direction="minimize", budget=6)
    local.tell(local.ask(), 0.5)
    copy = await client.restore("copy", local.checkpoint())
    assert (await copy.status(), (await copy.best()).params) == (local.status(), local.best().params)
    assert await client.studies() == ["copy", "lifecycle"]
    assert (await client.summaries())[0] == loglip.Summary("copy", "minimize", "guided", local.status())
    with expect_error(loglip.AlreadyExists, "direction"):
        await client.create_study("copy", SPACE, direction="maximize", budget=6)
    with expect_error(loglip.BadCheckpoint):
        await client.restore("truncated", local.checkpoint()[:-1])
    await client.delete("copy")
    with expect_error(loglip.NotFound):
        await client.study("copy")
    with expect_error(loglip.InvalidInput, "budget"):
        await (await client.create_study("unbounded", SPACE, direction="maximize")).extend(1)


async def check_algorithms(client):
    """Create a study of each algorithm on the server, and upload another that began in this process."""
    for algorithm in ALGORITHMS:
        space, options = {"x": Float(0, 1)}, {"direction": "minimize", "budget": 12, "algorithm": algorithm}
        assert await finish_study(await client.create_study(algorithm.name, space, **options)) == [True] * 12
        local = loglip.Study(space, **options)
        local.tell(local.ask(), 0.5)
        pending = local.ask()
        uploaded = await client.restore(f"uploaded-{algorithm.name}", local.checkpoint())
        assert uploaded.target.spec == local.spec
        assert await uploaded.tell(pending, 0.25)
        assert await finish_study(uploaded) == [True] * 10


async def check_sdk(interface, address):
    module = {"blocking": loglip, "asyncio": aio}[interface]
    client = AwaitableProxy(module.connect(address, patience=30))
    await check_trial_lifecycle(client)
    await check_study_management(client)
    await check_algorithms(client)
    await client.close()
    for owner in module.Client, module.Study:  # Class methods make local studies, so they are not counted.
        methods = {name for name, value in vars(owner).items() if inspect.isfunction(value) and name[0] != "_"}
        assert methods == {name for called_owner, name in called_methods if called_owner is owner}


if __name__ == "__main__":
    asyncio.run(check_sdk(*sys.argv[1:]))
