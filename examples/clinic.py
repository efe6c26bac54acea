"""Simulates one day at a walk-in clinic with Ciw, and returns its noisy cost and waiting time.

A triage nurse routes each walk-in patient to the doctors or to two slower practitioners. Booked patients go directly to
the doctors. Staff and waiting time have hourly costs, and each treated patient pays a fee.
"""

from collections.abc import Mapping
from typing import Any

import ciw

import loglip

TRIAGE, DOCTORS, PRACTITIONERS = 1, 2, 3  # Ciw numbers its nodes from 1
HOURS = 10
WALK_INS_PER_HOUR = 12
SERVICE_RATES = [6, 3, 2]  # Per member of staff, at each node.
WAGES = [40, 110, 60]  # Per hour, at each node.
FEE = 60
WAITING_COST = 45  # per hour

ROUTERS = {
    "random": lambda: ciw.routing.Probabilistic([DOCTORS, PRACTITIONERS], [0.5, 0.5]),
    "round robin": lambda: ciw.routing.Cycle([DOCTORS, DOCTORS, PRACTITIONERS]),
    "shortest queue": lambda: ciw.routing.JoinShortestQueue([DOCTORS, PRACTITIONERS]),
    "doctors only": lambda: ciw.routing.Direct(DOCTORS),
}

SPACE = {
    "nurses": loglip.Int(1, 8),
    "doctors": loglip.Int(2, 12),
    "routing": loglip.Choice(list(ROUTERS)),
    "bookings": loglip.Float(0.5, 16),  # per hour
}
START = {"nurses": 3, "doctors": 5, "routing": "random", "bookings": 4.0}
MAX_WAIT = 4  # Minutes that the average patient spends in queues.


def simulate_day(params: Mapping[str, Any], seed: int) -> dict[str, float]:
    """Return "cost", which is wages plus waiting cost minus fees, and "wait", the minutes in queues per patient."""
    staff = [params["nurses"], params["doctors"], 2]
    routers = [ROUTERS[params["routing"]](), ciw.routing.Leave(), ciw.routing.Leave()]
    arrivals = [ciw.dists.Exponential(WALK_INS_PER_HOUR), ciw.dists.Exponential(params["bookings"]), None]
    ciw.seed(seed)
    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=arrivals,
            service_distributions=[ciw.dists.Exponential(rate) for rate in SERVICE_RATES],
            number_of_servers=staff,
            routing=ciw.routing.NetworkRouting(routers),
        )
    )
    simulation.simulate_until_max_time(HOURS)

    visits = simulation.get_all_records(include_incomplete=True)
    waiting_hours = sum(
        HOURS - visit.arrival_date if visit.waiting_time is None else visit.waiting_time for visit in visits
    )
    treated_count = sum(visit.node != TRIAGE and visit.waiting_time is not None for visit in visits)
    wages = HOURS * sum(count * wage for count, wage in zip(staff, WAGES, strict=True))
    patient_count = len({visit.id_number for visit in visits})
    return {
        "cost": wages + WAITING_COST * waiting_hours - FEE * treated_count,
        "wait": 60 * waiting_hours / patient_count,
    }


def simulate_cost(params: Mapping[str, Any], seed: int) -> float:
    return simulate_day(params, seed)["cost"]
