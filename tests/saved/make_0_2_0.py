"""Write tests/saved/0.2.0/. Run it with fastmnl 0.2.0 only: the files represent its users' saved state.

answers.json holds what 0.2.0 reported after loading each file, and api.json its public interface. The tests call
the `collect_*` functions of this module on the current code, and compare.
"""

import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from annotationlib import Format
from contextlib import chdir, redirect_stdout, suppress
from io import StringIO
from itertools import product
from pathlib import Path

import numpy as np
import typer

import fastmnl
from fastmnl import structured
from fastmnl.cli import main

OUTPUT_DIRECTORY = Path(__file__).resolve().with_name("0.2.0")
SOURCE_ROOT = Path(fastmnl.__file__).resolve().parents[1]
EXAMPLES = OUTPUT_DIRECTORY.parents[2] / "examples"

CATALOG = {
    "item": ["Café", "007", "Mug", "Cap", "Pen", "Bag"],
    "revenue": [9, 8, 7, 6, 5, 4],
    "brand": ["a", "a", "b", "b", "c", "c"],
    "width": [1.0, 2.5, 2.0, 4.0, 0.5, 3.0],
}
WEIGHTS = np.array([0.05, 0.3, 0.1, 0.7, 0.9, 0.2, 0.15])
PRICES = np.array([4.0, 6, 8, 10])
REWARDS = np.column_stack([np.zeros(4), PRICES])
SALE_PROBABILITIES = np.array([0.5, 0.42, 0.25, 0.1, 0.3])
ARM_NAMES = ["low", "mid", "high", "top"]
DEMAND_CATALOG = {
    "item": ["Assam", "Sencha", "Unseen"],
    "kind": ["black", "green", "black"],
    "size": [1, 2, 2],
    "price": [4.0, 5.0, 3.0],
    "cost": [1.0, 2.0, 1.0],
}
UNDOCUMENTED = ("Catalog.groups", "Catalog.table", "SalesLog.customers", "Hardness.capacity", "structured.Player.arm")
"""The manual shows these member names, but only for other classes."""
COMMANDS = [
    "fit examples/sales.csv",
    "fit examples/sales.csv --catalog examples/catalog.csv",
    "fit examples/sales.csv --features price,item --holdout 0.2 --save demand.npz",
    "fit examples/survey.csv --features price --segments 2",
    "optimize examples/catalog.csv -k 3",
    "optimize examples/catalog.csv -k 3 --space-column cost --space-limit 7",
    "price examples/catalog.csv --demand demand.npz -k 3",
    "evaluate examples/catalog.csv proposal.csv --demand demand.npz",
    "simulate examples/catalog.csv -k 2 --budget 200 --runs 2 --method equal",
    "experiment new test.npz examples/catalog.csv -k 2 --budget 2000",
    "experiment ask test.npz",
    "experiment ask test.npz --visitor 7",
    "experiment tell test.npz sheet.csv",
    "experiment result test.npz",
    "experiment untell test.npz",
    "experiment update test.npz --sold-out Assam",
    "bandit new policy.npz examples/prices.csv --structure monotone",
    "bandit ask policy.npz --count 2",
    "bandit tell policy.npz pulls.csv",
    "bandit untell policy.npz",
    "bandit update policy.npz --cancel-pending",
    "bandit status change-point.npz",
    "bandit bound examples/prices.csv --structure monotone",
    "bandit simulate examples/prices.csv --policy klucb --runs 1 --horizon 100",
]


def round_trip_json(value):
    """Return `value` as it would be read back from JSON."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def get_attributes(source, names):
    return {name: getattr(source, name) for name in names.split() if hasattr(source, name)}


def make_log(*, buyers_only=False):
    """Return aggregated sales of three items with different price sensitivities. A fourth item never sells."""
    rng = np.random.default_rng(0)
    rows = []
    for offer, prices in enumerate(product([2, 4, 6], repeat=3)):
        weights = np.append(np.exp([2, 1.5, 1] - np.multiply([0.3, 0.9, 0.5], prices)), 1)
        sales = rng.multinomial(5000, weights / weights.sum())[:3].tolist()
        items = (["Assam", "Sencha", "Matcha", "Mate"], ["black", "green", "green", "black"], [1, 2, 1, 2])
        rows += zip([offer] * 4, *items, [*prices, 3], [*sales, 0], [5000] * 4, strict=True)
    column_names = ["offer", "item", "kind", "size", "price", "purchases", "customers"]
    columns = dict(zip(column_names, map(list, zip(*rows, strict=True)), strict=True))
    return {name: columns[name] for name in column_names[: -1 if buyers_only else None]}


def fit_demands():
    log, buyers = make_log(), make_log(buyers_only=True)
    survey = fastmnl.read_log(EXAMPLES / "survey.csv").split(0.8)[0]
    demands = {
        "item": fastmnl.fit_demand(log, holdout=0.25, confidence=0.9),
        "item-unscaled": fastmnl.fit_demand(buyers),
        "feature-refined": fastmnl.fit_demand(log, ["price", "item"], holdout=0.25),
        "feature-price-by": fastmnl.fit_demand(log, ["price", "kind"], categories="size", price_by="kind"),
        "feature-unscaled": fastmnl.fit_demand(buyers, ["price", "kind"], common_price=True),
        "feature-no-competitors": fastmnl.fit_demand(
            buyers, ["price", "item"], no_purchase_share=0.3, competitors=False
        ),
        "segmented": fastmnl.fit_demand(survey, ["price", "kind"], [2, 3], holdout=0.25),
        "segmented-competitors": fastmnl.fit_demand(make_panel(outside_option=True), ["price", "item"], 2),
        "segmented-unscaled": fastmnl.fit_demand(make_panel(outside_option=False), ["price", "item"], 2),
    }
    assert demands["feature-refined"].refined is not None
    assert demands["item"].unidentified
    assert demands["segmented"].held_out
    assert demands["segmented-competitors"].has_scale
    assert not any(demand.has_scale for name, demand in demands.items() if "unscaled" in name)
    return demands


def make_panel(*, outside_option):
    """Return 12 choices by each of 40 people, from two segments."""
    rng = np.random.default_rng(1)
    rows = []
    for person, task in product(range(40), range(12)):
        prices = rng.integers(2, 7, 3)
        utilities = np.append([[2, 1, 0], [2, 4, 3]][person % 2] - [0.3, 0.8][person % 2] * prices, 0)
        choice = (utilities + rng.gumbel(size=4))[: 3 + outside_option].argmax()
        for index, item in enumerate(["Assam", "Sencha", "Matcha"]):
            rows.append((person, task, item, int(prices[index]), int(choice == index)))
    return dict(zip(["respondent", "task", "item", "price", "chosen"], map(list, zip(*rows, strict=True)), strict=True))


def collect_demand_answers(path):
    demand = fastmnl.Demand.load(path)
    catalog = fastmnl.read_catalog(DEMAND_CATALOG)
    answers = get_attributes(
        demand,
        "names estimates standard_errors intervals log_likelihood customers has_scale confidence notes unidentified "
        "coefficients covariance features shares share_errors customer_shares people memberships held_out",
    )
    answers |= {"class": type(demand).__name__, "table": demand.to_dict()}
    answers["catalog"] = {name: list(column) for name, column in demand.apply(catalog).to_dict().items()}
    answers["score"] = demand.score(make_log(buyers_only=not demand.has_scale)).get_summary()
    if demand.holdout is not None:
        answers["holdout"] = demand.holdout.get_summary() | demand.holdout.to_dict()
    if getattr(demand, "refined", None) is not None:
        answers["refined"] = demand.refined.to_dict()
    if demand.has_scale:
        answers["evaluation"] = get_attributes(fastmnl.evaluate(catalog, demand, ["Assam"]), "gain interval")
    return round_trip_json(answers)


def fill_offer_sheet(experiment, seed):
    """Return the next sheet, with results for its first offer and half of its planned customers."""
    sheet = fastmnl.ask_sheet(experiment)
    offer = experiment.ask()[0]
    weights = np.append(WEIGHTS[offer.items], 1)
    counts = np.random.default_rng(seed).multinomial(offer.customers // 2 + 1, weights / weights.sum()).tolist()
    return {name: column[: len(counts)] for name, column in sheet.items()} | {"purchases": counts}


def save_experiment(name, method, catalog, **options):
    """Save an experiment in an open round, after every kind of update. Return the sheets that it was told."""
    past_sales = {"offer": [1, 1], "item": ["Café", "007"], "purchases": [5, 30], "customers": [135, 135]}
    has_names = isinstance(catalog, dict)
    experiment = fastmnl.Experiment(
        catalog, 3, 60_000, method, seed=0, past_sales=past_sales if has_names else None, **options
    )
    new_item = {"item": ["Tote"], "revenue": [6.5], "brand": ["d"], "width": [2.0]}
    experiment.add_items(new_item if has_names else [6.5])
    experiment.set_available([5], False)
    experiment.set_revenues([2], 7.5)
    market = fastmnl.Market(experiment.revenues, WEIGHTS, seed=1)
    for _ in range(1 if method == "equal" else 12):
        offer = experiment.ask()[0]
        experiment.tell(offer.items, *market.show(offer.items, offer.customers))
    sheets = []
    for seed in range(2):
        sheets.append(fill_offer_sheet(experiment, seed))
        fastmnl.tell_sheet(experiment, sheets[-1])
    sheets[0]["purchases"][0] += 3
    fastmnl.tell_sheet(experiment, sheets[0], correct=True)
    items = ["Mug", "007"] if has_names else ["2", "1"]
    sheets.append({"offer": ["S1-1"] * 2, "item": items, "purchases": [3, 4], "customers": [20, 20]})
    fastmnl.tell_sheet(experiment, sheets[-1], add=True)
    experiment.metadata["shop"] = "Nord"
    assert not experiment.done
    experiment.save(f"{name}.npz")
    return sheets


def collect_experiment_answers(path, sheets):
    experiment = fastmnl.Experiment.load(path)
    answers = round_trip_json(
        get_attributes(experiment, "method names budget customers done revenues available metadata")
    )
    answers["sheet"] = fastmnl.ask_sheet(experiment)
    answers["visitor_offer"] = experiment.ask_one("cookie 81").items
    answers["result"] = get_attributes(
        experiment.result(), "items revenue revenue_interval weights weight_intervals in_doubt customers_shown regret"
    )
    answers["told_again"] = [fastmnl.tell_sheet(experiment, sheet) for sheet in sheets]
    answers["added_again"] = fastmnl.tell_sheet(experiment, sheets[-1], add=True)
    # Planning the next round reads the random generator and the method's own state.
    plan = experiment.ask()
    experiment.tell_all(plan, np.zeros_like(plan.items), plan.customers)
    answers["next_sheet"] = fastmnl.ask_sheet(experiment)
    answers["untold"] = [
        (fastmnl.untell_sheet(experiment, sheet), experiment.customers) for sheet in (None, *sheets[:2])
    ]
    answers["weights_after_untell"] = experiment.result().weights
    return round_trip_json(answers)


def run_batches(policy, batch_count, *, level=1.0, sale_delay=0):
    """Ask and tell batches of 500 pulls. Sales are told `sale_delay` batches late."""
    rng = np.random.default_rng(2)
    delayed_sales = []
    for _ in range(batch_count):
        arms = policy.ask(500)
        is_sale = rng.random(500) < level * SALE_PROBABILITIES[arms]
        policy.tell(arms[~is_sale], 0)
        delayed_sales.append(arms[is_sale])
        if len(delayed_sales) > sale_delay:
            sold_arms = delayed_sales.pop(0)
            policy.tell(sold_arms, policy.rewards[sold_arms, -1])


def make_policies():
    monotone = structured.MonotoneDemand()
    cone = structured.ConeConstraint(np.eye(4), [2, 2.5, 2, 1], 2.0)
    equality = structured.LinearConstraint([1, 0, -1, 0], lower=0, upper=0)
    policies = {
        "dualindex": structured.DualIndex(REWARDS, monotone, 0, names=ARM_NAMES),
        "dusa": structured.DUSA(REWARDS, monotone, 0, names=ARM_NAMES, epsilon=0.01),
        "ossb": structured.OSSB(REWARDS, structured.Lipschitz(PRICES, 0.6), 0, names=ARM_NAMES),
        "klucb": structured.KLUCB(REWARDS, None, 0, names=ARM_NAMES, follow_demand=True),
        "thompson": structured.Thompson(REWARDS, None, 0, names=ARM_NAMES),
    }
    for policy in policies.values():
        run_batches(policy, 3)
        policy.add_arms([[0, 7]], names=["added"])
        policy.pause("top")
    policies |= {
        "cone": structured.DualIndex(REWARDS, cone & equality, 0, follow_demand=False),
        "range": structured.DualIndex(structured.RewardRange(0, 10, arms=3), structured.MonotoneDemand([5, 7, 9]), 0),
        "change-point": structured.DualIndex(REWARDS, monotone, 0),
        "delayed": structured.DualIndex(REWARDS, monotone, 0),
        "contradicted": structured.DUSA(REWARDS[:2], monotone, 0),
    }
    policies["contradicted"].tell([0, 0, 1, 1], [0, 4, 0, 6], count=[4500, 500, 3000, 2000])
    policies["range"].tell([0, 1, 2], [3.75, 9.99, 0.5], count=7)
    run_batches(policies["change-point"], 20)
    for name, policy in policies.items():
        level = 0.4 if name == "change-point" else 1.0
        batch_count = {"change-point": 12, "delayed": 20}.get(name, 2)
        run_batches(policy, batch_count, level=level, sale_delay=3 * (name == "delayed"))
    assert policies["change-point"].changes
    assert policies["contradicted"].contradicted
    return policies


def save_policy(name, policy):
    """Save a policy with pending pulls. Return the sheets that it was told: labeled and corrected, and unlabeled."""
    sheet = structured.ask_sheet(policy, 6) | {"reward": [0, 0, 0, 0, None, None]}
    structured.tell_sheet(policy, sheet)
    labels = policy.to_dict()["arm"]
    sheet["reward"][0] = float(policy.rewards[labels.index(sheet["arm"][0]), -1])
    structured.tell_sheet(policy, sheet, correct=True)
    totals = {"arm": labels[:1] * 2, "reward": policy.rewards[0, [0, -1]].tolist(), "count": [5, 2]}
    structured.tell_sheet(policy, totals)
    policy.metadata["shop"] = "Nord"
    policy.save(f"{name}.npz")
    return [sheet, totals]


def collect_policy_answers(path, sheets):
    policy = structured.Policy.load(path)
    answers = get_attributes(
        policy,
        "names rewards counts pulls pending paused means best_arm best_name explorations conic_solves refreshes "
        "failures contradicted metadata",
    )
    answers = round_trip_json(answers) | {"class": type(policy).__name__}
    answers["changes"] = [get_attributes(change, "after level kind") for change in policy.changes]
    answers["result"] = get_attributes(policy.result(), "best_arm in_doubt stopping_cost means intervals")
    answers["next_sheet"] = structured.ask_sheet(policy, 20)
    answers["told_again"] = [structured.tell_sheet(policy, sheet) for sheet in sheets]
    answers["extended"] = structured.tell_sheet(policy, {name: [*row, row[0]] for name, row in sheets[1].items()})
    answers["cancelled"] = structured.cancel_sheet(policy, sheets[0])
    answers["untold"] = [(structured.untell_sheet(policy, sheet), policy.counts) for sheet in sheets]
    return round_trip_json(answers)


def list_parameters(name, function):
    """List each parameter as "name(keyword)" and, if it may be positional, as "name(index: keyword)"."""
    entries = []
    # Exception classes have no signature.
    with suppress(ValueError):
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                entries.append(f"{name}({parameter.name})")
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                entries.append(f"{name}({index}: {parameter.name})")
    return entries


def list_members(cls):
    """List the public class members, annotated fields and documented instance attributes of `cls`."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("fastmnl"):
            names |= {*vars(base), *inspect.get_annotations(base, format=Format.STRING)}
            with suppress(OSError, TypeError):
                names |= set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(base)))
    return sorted(name for name in names if name == "__call__" or not name.startswith("_"))


def collect_python_api():
    """List the exported names, their members and the parameters of each."""
    exports = {name: getattr(fastmnl, name) for name in fastmnl.__all__}
    exports |= {f"structured.{name}": getattr(structured, name) for name in structured.__all__}
    exports |= {f"plots.{name}": getattr(fastmnl.plots, name) for name in ("plot_errors", "plot_regrets")}
    for name in ("MNLAssortmentOptimizer", "LatentClassAssortmentOptimizer", "LatentClassPricingOptimizer"):
        exports[f"choice_learn.{name}"] = getattr(fastmnl.choice_learn, name)
    entries = []
    for name, value in exports.items():
        entries += [name, *list_parameters(name, value)]
        for member in list_members(value) if inspect.isclass(value) else ():
            entries.append(f"{name}.{member}")
            if inspect.isroutine(method := getattr(value, member, None)) and callable(method):
                entries += list_parameters(f"{name}.{member}", method)
    return entries


def select_documented(entries):
    """Keep the entries that the manual or a class docstring shows. The constructors of results are not public."""
    manual = "".join(page.read_text("utf-8") for page in [SOURCE_ROOT / "README.md", *SOURCE_ROOT.glob("docs/*.md")])
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    selected = []
    for entry in entries:
        *owner_path, name = entry.partition("(")[0].split(".")
        owner = fastmnl
        for part in owner_path:
            owner = getattr(owner, part)
        if inspect.isclass(owner):
            docstrings = " ".join(base.__doc__ or "" for base in owner.__mro__)
            is_attribute = re.search(rf"^ *(\w+, )*{name}(, \w+)* :", docstrings, re.MULTILINE)
            has_example = ">>>" in (getattr(vars(owner).get(name), "__doc__", None) or "")
            is_public = is_attribute or has_example or name == "__call__" or re.search(rf"[`.]{name}[`(]", code)
        elif "(" in entry and inspect.isclass(cls := getattr(owner, name)):
            is_public = "Parameters\n" in (cls.__doc__ or "") or re.search(rf"[`.]{name}\(|`{name}`,? .*alike", code)
            is_public = is_public or issubclass(cls, structured.Policy)
        else:
            is_public = True
        if is_public and entry.partition("(")[0] not in UNDOCUMENTED:
            selected.append(entry)
    return selected


def collect_options(command=None, prefix="fastmnl"):
    """List every command, and every spelling of its options."""
    command = command or typer.main.get_command(main.app)
    spellings = [name for option in command.params for name in (*option.opts, *option.secondary_opts)]
    entries = [prefix, *(f"{prefix} {name}" for name in spellings if name.startswith("-"))]
    for name, subcommand in getattr(command, "commands", {}).items():
        entries += collect_options(subcommand, f"{prefix} {name}")
    return entries


def list_json_keys(value, prefix):
    if isinstance(value, list):
        return list_json_keys(value[0], prefix) if value else []
    entries = []
    for key, child in value.items() if isinstance(value, dict) else ():
        # The keys under "destinations" are item names.
        entries += [f"{prefix}.{key}", *list_json_keys(child if key != "destinations" else None, f"{prefix}.{key}")]
    return entries


def collect_json_keys(upgrade_command=str):
    """Run `COMMANDS` in a temporary directory, and list the keys of their JSON output."""
    entries = []
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("examples").symlink_to(EXAMPLES)
        Path("change-point.npz").symlink_to(OUTPUT_DIRECTORY / "policy" / "change-point.npz")
        Path("proposal.csv").write_text("item,price\nAssam,5\nMatcha,8\n")
        Path("sheet.csv").write_text("offer,item,purchases,customers\nS1-1,Assam,3,20\n")
        Path("pulls.csv").write_text("arm,reward\n4 a month,4\n")
        for command in COMMANDS:
            with redirect_stdout(StringIO()) as output, suppress(SystemExit):
                main.run([*shlex.split(upgrade_command(command)), "--format", "json"])
            entries += list_json_keys(json.loads(output.getvalue()), f"{command}: ")
    return entries


def collect_c_symbols(library):
    lines = subprocess.check_output(["nm", "-g", "--defined-only", library], text=True).splitlines()
    return [line.split()[-1].lstrip("_") for line in lines if " T " in line]


def save_states():
    """Save every state file, and return the answers by relative path."""
    experiments = {method: (method, CATALOG, {}) for method in ("adaptive", "equal", "thompson", "ucb")} | {
        "sar": ("sar", CATALOG, {"weight_cap": 2.0}),
        "features": ("adaptive", CATALOG, {"features": ["brand", "width"], "rounds": 30}),
        "rules": ("adaptive", CATALOG, {"include": ["Mug"], "groups": "brand", "group_limits": 1}),
        "unnamed": ("adaptive", CATALOG["revenue"], {"features": CATALOG["width"]}),
    }
    records = {}
    for name, demand in fit_demands().items():
        demand.save(f"demand/{name}.npz")
        records[f"demand/{name}"] = {"answers": collect_demand_answers(f"demand/{name}.npz")}
    for name, (method, catalog, options) in experiments.items():
        sheets = save_experiment(f"experiment/{name}", method, catalog, **options)
        answers = collect_experiment_answers(f"experiment/{name}.npz", sheets)
        records[f"experiment/{name}"] = {"sheets": sheets, "answers": answers}
    for name, policy in make_policies().items():
        sheets = save_policy(f"policy/{name}", policy)
        records[f"policy/{name}"] = {"sheets": sheets, "answers": collect_policy_answers(f"policy/{name}.npz", sheets)}
    return records


def save_api():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run([sys.executable, "-m", "fastmnl", "build-c", directory], check=True)
        c_symbols = collect_c_symbols(Path(directory, "libfastmnl.a"))
    api = {
        "python": select_documented(collect_python_api()),
        "options": collect_options(),
        "json_keys": collect_json_keys(),
        "c_symbols": c_symbols,
    }
    Path("api.json").write_text(json.dumps(api, indent=0) + "\n")


def save_manual():
    """Copy the examples of each page, without its prose."""
    for page in [SOURCE_ROOT / "README.md", *SOURCE_ROOT.glob("docs/*.md")]:
        if blocks := re.findall(r"```(?:pycon|console)\n.*?```\n", page.read_text("utf-8"), re.DOTALL):
            Path("manual", page.name).write_text("\n".join(blocks), "utf-8")


if __name__ == "__main__":
    if fastmnl.__version__ != "0.2.0":
        sys.exit("these files must come from fastmnl 0.2.0")
    warnings.filterwarnings("ignore", "the rewards contradict")
    for subdirectory in ("demand", "experiment", "policy", "manual"):
        (OUTPUT_DIRECTORY / subdirectory).mkdir(parents=True, exist_ok=True)
    os.chdir(OUTPUT_DIRECTORY)
    save_manual()
    Path("answers.json").write_text(json.dumps(save_states()) + "\n")
    save_api()
