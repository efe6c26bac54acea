"""The Prometheus gauges of each study."""

import contextlib

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from loglip_server import open_store, store
from loglip_server.study_cache import StudyCache
from loglip_server.study_gauges import StudyGauges
from tests.service.sql import execute_sql
from tests.service.studies import LINE, run_trials


@pytest.fixture
def fixtures(tmp_path):
    """A client of a store, the cache of a server on it, and a registry with gauges for at most 3 of its studies."""
    with open_store(tmp_path / "s.db") as client, contextlib.closing(store.connect(str(tmp_path / "s.db"))) as opened:
        cache, registry = StudyCache(opened), CollectorRegistry()
        registry.register(StudyGauges(opened, cache, max_study_count=3))
        yield client, cache, registry


def get_exported_names(registry):
    return {sample.labels["study"] for family in registry.collect() for sample in family.samples}


def test_gauges_follow_counts_recommendation_feasibility_and_front(fixtures):
    client, _, registry = fixtures

    def get_value(gauge, study, **labels):
        return registry.get_sample_value(f"loglip_study_{gauge}", {"study": study} | labels)

    plain = client.create_study('a "name"', LINE, direction="minimize", budget=9)
    constrained = client.create_study("b", LINE, direction="maximize", outcome_constraints=["memory <= 4"])
    front = client.create_study("c", LINE, objectives={"lift": "maximize", "drag": "minimize"})
    assert get_value("trials", 'a "name"', state="completed") == 0
    run_trials(plain, 2)
    constrained.add([({"x": 0.5}, {"reward": 1, "memory": 9})] * 3)
    front.add([({"x": x}, {"lift": x, "drag": x}) for x in (0, 0.5, 1)] * 2)
    assert (get_value("trials", 'a "name"', state="completed"), get_value("budget", 'a "name"')) == (2, 9)
    assert get_value("recommendation", 'a "name"', output="reward", statistic="mean") == plain.best().mean
    assert get_value("feasibility", "b") < 0.95
    assert get_value("recommendation", "b", output="reward", statistic="mean") is None
    assert get_value("front_size", "c") == 3
    assert rb'loglip_study_budget{study="a \"name\""} 9.0' in generate_latest(registry)


def test_recently_called_studies_are_exported_up_to_the_limit(fixtures, tmp_path):
    client, cache, registry = fixtures
    for name in "abcde":
        client.create_study(name, LINE, direction="maximize", algorithm="logli")
    assert get_exported_names(registry) == {"a", "b", "c"}
    cache["e"], cache["missing"]
    assert get_exported_names(registry) == {"e", "a", "b"}
    cache.evict_idle(0)
    client.delete("a")
    assert get_exported_names(registry) == {"e", "b", "c"}
    corrupt = (
        "UPDATE loglip_states SET state = '', stamp = 1 WHERE study = (SELECT id FROM loglip_studies WHERE name = 'e')"
    )
    execute_sql(str(tmp_path / "s.db"), corrupt)
    assert get_exported_names(registry) == {"b", "c", "d"}
