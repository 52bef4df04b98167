"""Structured bandits: the regret lower bound, DUSA and baseline policies."""

lazy from fastmnl.structured.arms import Arms as Arms, read_arms as read_arms
lazy from fastmnl.structured.bound.api import LowerBound as LowerBound, lower_bound as lower_bound
lazy from fastmnl.structured.constraints import (
    ConeConstraint as ConeConstraint,
    LinearConstraint as LinearConstraint,
    Structure as Structure,
)
lazy from fastmnl.structured.nonstationarity.pooling import Change as Change
lazy from fastmnl.structured.policies.base import Policy as Policy
lazy from fastmnl.structured.policies.dualindex import DualIndex as DualIndex
lazy from fastmnl.structured.policies.dusa import DUSA as DUSA
lazy from fastmnl.structured.policies.klucb import KLUCB as KLUCB
lazy from fastmnl.structured.policies.ossb import OSSB as OSSB
lazy from fastmnl.structured.policies.thompson import Thompson as Thompson
lazy from fastmnl.structured.result import PolicyResult as PolicyResult
lazy from fastmnl.structured.reward_range import RewardRange as RewardRange
lazy from fastmnl.structured.sheets import (
    ask_sheet as ask_sheet,
    cancel_sheet as cancel_sheet,
    tell_sheet as tell_sheet,
    untell_sheet as untell_sheet,
)
lazy from fastmnl.structured.simulation import (
    Player as Player,
    Run as Run,
    simulate as simulate,
    simulate_many as simulate_many,
)
lazy from fastmnl.structured.structures import (
    Concave as Concave,
    Convex as Convex,
    Dispersion as Dispersion,
    Linear as Linear,
    Lipschitz as Lipschitz,
    MonotoneDemand as MonotoneDemand,
    Unstructured as Unstructured,
)

__all__ = [name for name in dir() if not name.startswith("_")]
