"""Assortments, prices and experiments under the multinomial logit model.

Imports are lazy, so that `fastmnl --help` starts without Numba. `X as X` marks a re-export for type checkers.
"""

lazy from fastmnl import choice_learn as choice_learn, plots as plots, structured as structured
lazy from fastmnl._utils.errors import (
    CacheError as CacheError,
    FastmnlError as FastmnlError,
    InfeasibleError as InfeasibleError,
    InputError as InputError,
    InputTypeError as InputTypeError,
    MissingPackageError as MissingPackageError,
    SolverError as SolverError,
    StateFileError as StateFileError,
    TableError as TableError,
    UnidentifiedError as UnidentifiedError,
)
lazy from fastmnl._warmup import warmup as warmup
lazy from fastmnl.data.catalog import Catalog as Catalog, read_catalog as read_catalog
lazy from fastmnl.data.ingestion_log import Told as Told
lazy from fastmnl.data.inspection import Inspection as Inspection, inspect_table as inspect_table
lazy from fastmnl.data.logs.reader import read_log as read_log
lazy from fastmnl.data.sales_log import SalesLog as SalesLog
lazy from fastmnl.data.schema import Schema as Schema
lazy from fastmnl.estimation.api import fit_demand as fit_demand
lazy from fastmnl.estimation.categories import fit_demands as fit_demands
lazy from fastmnl.estimation.item_weights.api import WeightFit as WeightFit, fit_weights as fit_weights
lazy from fastmnl.estimation.latent_class.api import SegmentFit as SegmentFit, fit_segments as fit_segments
lazy from fastmnl.estimation.logit.api import LogitFit as LogitFit, fit_logit as fit_logit
lazy from fastmnl.evaluation.backtest import run_backtest as run_backtest
lazy from fastmnl.evaluation.backtest_result import Backtest as Backtest
lazy from fastmnl.evaluation.counterfactuals import evaluate as evaluate
lazy from fastmnl.evaluation.promotions import PromotionPlan as PromotionPlan, plan_promotion as plan_promotion
lazy from fastmnl.evaluation.result import Evaluation as Evaluation, StoreEvaluation as StoreEvaluation
lazy from fastmnl.experiments.experiment import Experiment as Experiment
lazy from fastmnl.experiments.hardness import Hardness as Hardness, hardness as hardness
lazy from fastmnl.experiments.market import Market as Market
lazy from fastmnl.experiments.plan import Offer as Offer, Plan as Plan
lazy from fastmnl.experiments.result import ExperimentResult as ExperimentResult
lazy from fastmnl.experiments.sample_size import required_budget as required_budget
lazy from fastmnl.experiments.sheets import (
    ask_sheet as ask_sheet,
    tell_sheet as tell_sheet,
    untell_sheet as untell_sheet,
)
lazy from fastmnl.experiments.simulation import (
    ErrorRate as ErrorRate,
    Identification as Identification,
    error_rate as error_rate,
    identify as identify,
)
lazy from fastmnl.io.names import Indices as Indices
lazy from fastmnl.io.state.locking import updating as updating
lazy from fastmnl.models.base import ChoiceModel as ChoiceModel
lazy from fastmnl.models.demand import Demand as Demand
lazy from fastmnl.models.demands import Demands as Demands
lazy from fastmnl.models.feature_demand import FeatureDemand as FeatureDemand
lazy from fastmnl.models.forecast import Forecast as Forecast
lazy from fastmnl.models.item_demand import ItemDemand as ItemDemand
lazy from fastmnl.models.mixed_demand import MixedDemand as MixedDemand
lazy from fastmnl.models.mixture import Mixture as Mixture
lazy from fastmnl.models.nested_demand import NestedDemand as NestedDemand
lazy from fastmnl.models.nested_logit import NestedLogit as NestedLogit
lazy from fastmnl.models.period.demand import PeriodDemand as PeriodDemand
lazy from fastmnl.models.respondents import read_respondents as read_respondents
lazy from fastmnl.models.scoring import Score as Score
lazy from fastmnl.models.segmented_demand import SegmentedDemand as SegmentedDemand
lazy from fastmnl.models.substitution import SubstitutionMatrix as SubstitutionMatrix
lazy from fastmnl.models.willingness_to_pay import WillingnessToPay as WillingnessToPay
lazy from fastmnl.optimization.api import optimize as optimize
lazy from fastmnl.optimization.batch import Assortments as Assortments, optimize_batch as optimize_batch
lazy from fastmnl.optimization.categories import (
    CategoryPlans as CategoryPlans,
    optimize_categories as optimize_categories,
)
lazy from fastmnl.optimization.choice import (
    choice_probabilities as choice_probabilities,
    expected_revenue as expected_revenue,
)
lazy from fastmnl.optimization.constraints.rules import Rule as Rule
lazy from fastmnl.optimization.named import NamedAssortment as NamedAssortment
lazy from fastmnl.optimization.pricing.api import optimize_prices as optimize_prices
lazy from fastmnl.optimization.pricing.named import NamedPricedAssortment as NamedPricedAssortment
lazy from fastmnl.optimization.pricing.result import PricePlan as PricePlan, RuleCosts as RuleCosts
lazy from fastmnl.optimization.pricing.rule_file import read_price_rules as read_price_rules
lazy from fastmnl.optimization.pricing.rules import (
    KeepAssortment as KeepAssortment,
    MaxPriceChanges as MaxPriceChanges,
    MinMargin as MinMargin,
    MinVolume as MinVolume,
    PriceChangeCost as PriceChangeCost,
    PriceGap as PriceGap,
    PriceLadder as PriceLadder,
    PriceRatio as PriceRatio,
    SamePrice as SamePrice,
)
lazy from fastmnl.optimization.result import (
    Assortment as Assortment,
    Changes as Changes,
    PricedAssortment as PricedAssortment,
)
lazy from fastmnl.optimization.solver import Solver as Solver
lazy from fastmnl.optimization.stability.arguments import Stability as Stability
lazy from fastmnl.optimization.stopping_criteria import Progress as Progress
lazy from fastmnl.optimization.stores.api import optimize_stores as optimize_stores
lazy from fastmnl.optimization.stores.result import StorePlan as StorePlan
lazy from fastmnl.reports.api import build_report as build_report
lazy from fastmnl.reports.result import Report as Report

__version__ = "0.3.0"
__all__ = [name for name in dir() if not name.startswith("_") and name not in ("choice_learn", "plots", "structured")]
