"""Estimation of the nested logit through `fit_demand`."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.nested_logs import simulate_nested_log

FEATURES = ["price", "item"]
HC_FEATURES = ["ich", "och", "icca", "occa", "inc_room", "inc_cooling", "int_cooling"]
LOG = simulate_nested_log(np.random.default_rng(0), [0.4, 0.7], 300, customers=100)


def has_note(demand, text):
    return any(text in note for note in demand.notes)


def test_swissmetro_matches_reference_values(public_data):
    available = fastmnl.fit_demand(
        public_data / "swissmetro.csv.gz", ["time", "cost", "asc_train", "asc_car"], nests="nest"
    )
    nests = {"TRAIN": "existing", "CAR": "existing", "SM": "swissmetro"}
    complete = fastmnl.fit_demand(public_data / "swissmetro-availability.csv.gz", ["time", "cost", "item"], nests=nests)
    for demand in (available, complete):
        assert demand.log_likelihood == pytest.approx(-5236.900015, abs=2e-6)
        assert demand.coefficients[:2] == pytest.approx([-0.898716, -0.856701], abs=1e-4)
        assert demand.dissimilarities == pytest.approx([0.48689, 1], abs=1e-4)
        assert demand.names[4:] == ["dissimilarity:existing"]


@pytest.mark.parametrize(
    ("is_common", "log_likelihood", "dissimilarities"),
    [(True, -178.1247, [0.585922] * 2), (False, -177.809779, [0.600981, 0.445986])],
)
def test_hc_matches_reference_values(public_data, is_common, log_likelihood, dissimilarities):
    # With two dissimilarities, mlogit's BFGS stops early at -178.036827. It confirms this higher value if started here.
    demand = fastmnl.fit_demand(public_data / "hc.csv", HC_FEATURES, nests="nest", common_dissimilarity=is_common)
    assert demand.log_likelihood == pytest.approx(log_likelihood, abs=5e-5)
    assert demand.dissimilarities == pytest.approx(dissimilarities, abs=1e-4)


@pytest.mark.parametrize(("item_count", "nest_count"), [(6, 2), (60, 3), (60, 30)])
@pytest.mark.parametrize("is_purchase_only", [False, True])
def test_fit_recovers_parameters(item_count, nest_count, is_purchase_only):
    dissimilarities = np.linspace(0.3, 0.9, nest_count)
    log = simulate_nested_log(np.random.default_rng(1), dissimilarities, 200, item_count, customers=2000)
    demand = fastmnl.fit_demand(log.drop(columns="customers") if is_purchase_only else log, FEATURES, nests="brand")
    expected = dissimilarities[[int(name.split()[1]) for name in demand.nest_names]]
    assert abs(demand.coefficients[0] + 1) < 4 * demand.standard_errors[0] < 0.1
    assert (abs(demand.dissimilarities - expected) < 4 * demand.dissimilarity_errors).all()
    assert demand.dissimilarity_errors.max() < 0.05
    assert demand.has_scale != is_purchase_only
    assert has_note(demand, "clustered by offer")


def test_fit_without_features_has_item_constants():
    demand = fastmnl.fit_demand(LOG, nests="brand")
    assert demand == fastmnl.fit_demand(LOG, "item", model="nested", nests="brand")
    assert demand.log_likelihood > fastmnl.fit_demand(LOG, model="mnl").log_likelihood


def test_row_order_and_feature_units_do_not_affect_fit():
    demand = fastmnl.fit_demand(LOG, FEATURES, nests="brand")
    changed = LOG.sample(frac=1, random_state=0).assign(price=LOG.price * 1e4 + 1e6)
    other = fastmnl.fit_demand(changed, FEATURES, nests=dict(zip(LOG.item, LOG.brand, strict=True)))
    assert other.coefficients[0] * 1e4 == pytest.approx(demand.coefficients[0])
    assert other.dissimilarities == pytest.approx(demand.dissimilarities)
    assert other.dissimilarity_errors == pytest.approx(demand.dissimilarity_errors, rel=1e-4)


def test_sample_weights_equal_replicated_offers():
    weighted = fastmnl.fit_demand(LOG.assign(sample_weight=1 + LOG.offer % 2), FEATURES, nests="brand")
    replicated = pd.concat([LOG, LOG[LOG.offer % 2 == 1].assign(offer=LOG.offer + 1000)])
    assert weighted.estimates == pytest.approx(fastmnl.fit_demand(replicated, FEATURES, nests="brand").estimates)


def test_wide_format_equals_long_format():
    log = simulate_nested_log(np.random.default_rng(2), [0.5, 1], 1000, 3, offered_share=1).drop(columns="customers")
    log = log[log.groupby("offer").purchases.transform("sum") > 0].assign(
        item=log.item.map(lambda name: "abc"[int(name[-1])])
    )
    wide = log.pivot(index="offer", columns="item", values="price").add_prefix("price_")
    wide["choice"] = log[log.purchases > 0].set_index("offer").item
    long_fit, wide_fit = (
        fastmnl.fit_demand(table, FEATURES, nests={"a": "ac", "c": "ac"})
        for table in (log, wide.reset_index(drop=True))
    )
    assert wide_fit.estimates == pytest.approx(long_fit.estimates)
    assert has_note(wide_fit, "1 items, such as 'b', are in no nest")


def test_no_purchase_share_sets_purchase_odds():
    log = LOG[LOG.offer < 40].drop(columns="customers")
    demand = fastmnl.fit_demand(log, FEATURES, nests="brand", no_purchase_share=0.8, competitors=False)
    no_purchases = 0
    for _, offer in log.groupby("offer"):
        share = fastmnl.choice_probabilities(demand.build_model(offer[["item", "price"]])).sum()
        no_purchases += offer.purchases.sum() * (1 - share) / share
    assert no_purchases / log.purchases.sum() == pytest.approx(4)


def test_price_by_and_holdout_apply():
    demand = fastmnl.fit_demand(LOG, FEATURES, nests="brand", price_by="brand", holdout=0.2)
    assert demand.coefficients[:2] == pytest.approx([-1, -1], abs=0.1)
    assert demand.holdout > fastmnl.fit_demand(LOG, FEATURES, price_by="brand", holdout=0.2).holdout


def test_repeat_buyers_match_logit_without_dissimilarities():
    rng = np.random.default_rng(3)
    people = rng.integers(40, size=3000)
    items = np.where(rng.random(3000) < 0.7, people % 4, rng.integers(4, size=3000))
    orders = pd.DataFrame({"week": rng.integers(20, size=3000), "item": np.array([*"abcd"])[items], "quantity": 1})
    orders["customer_id"] = people
    logit = fastmnl.fit_demand(orders, "item", model="mnl")
    demand = fastmnl.fit_demand(orders, nests={"a": 1, "c": 1, "b": 2, "d": 2})
    assert has_note(demand, "repeat buyers")
    assert demand.covariance == pytest.approx(logit.covariance)


def test_unidentified_dissimilarity_is_fixed_at_one():
    constant_offers = simulate_nested_log(np.random.default_rng(0), [0.5, 0.5], 20, customers=100, offered_share=1)
    one_nest = LOG.drop(columns="customers").assign(brand="all")
    for log, features in ((constant_offers, "item"), (one_nest, FEATURES)):
        demand = fastmnl.fit_demand(log, features, nests="brand")
        assert (set(demand.dissimilarities), set(demand.dissimilarity_errors)) == ({1}, {0})
        assert demand.estimates == pytest.approx(fastmnl.fit_demand(log, features, model="mnl").estimates)
        assert has_note(demand, "not identified, and is fixed at 1")


def test_divergent_dissimilarity_is_fixed_at_one():
    # Equal sales within a nest, whatever the prices, need an infinite dissimilarity.
    offered = LOG.groupby(["offer", "brand"]).purchases
    log = LOG.assign(purchases=LOG.purchases.where(LOG.brand == "brand 1", offered.transform("mean").round()))
    log = log[offered.transform("size") == 3].drop(columns="customers")
    demand = fastmnl.fit_demand(log, FEATURES, nests="brand")
    assert demand.names[6:] == ["dissimilarity:brand 1"]
    assert has_note(demand, "'brand 0' is not identified")


@pytest.mark.parametrize(("true_value", "expected", "note"), [(1.8, 1.8, "above 1"), (0.01, 0.05, "at the minimum")])
def test_extreme_dissimilarity_gets_note(true_value, expected, note):
    log = simulate_nested_log(np.random.default_rng(0), [true_value, 0.5], 300, customers=200)
    demand = fastmnl.fit_demand(log, FEATURES, nests="brand")
    assert demand.dissimilarities == pytest.approx([expected, 0.5], rel=0.1)
    assert has_note(demand, f"'dissimilarity:brand 0': {note}")
    assert np.isfinite(demand.intervals).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"model": "probit"}, "model is 'probit', but must be one of"),
        ({"model": "nested"}, "model='nested' requires nests="),
        ({"common_dissimilarity": True}, "common_dissimilarity= requires nests="),
        ({"model": "mnl", "nests": "brand"}, "model='mnl' has no nests"),
        ({"segments": 2, "nests": "brand"}, "either nests= or segments="),
        ({"nests": "size"}, "size"),
        ({"nests": ["brand"]}, "nests must be a column name or a dict"),
        ({"nests": {"brand 0": ["item 0"]}}, r"nests\['brand 0'\] is \['item 0'\], but must be the name"),
        ({"nests": {"item 0": np.nan}}, r"nests\['item 0'\] is nan"),
        ({"nests": {"other": "a"}}, "nests= has none of the items"),
        ({"nests": "brand", "categories": "brand"}, "collinear"),
    ],
)
def test_invalid_arguments_raise(keywords, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.fit_demand(LOG, FEATURES, **keywords)


def test_pooling_shrinks_price_coefficients_and_preserves_current_choice_probabilities():
    demand = fastmnl.fit_demand(LOG, FEATURES, nests="brand", price_by="item")
    catalog = fastmnl.read_catalog(LOG.groupby("item", as_index=False).price.mean().assign(cost=0.5))
    pooled = demand._pool_price_effects(catalog)
    assert demand.names[:6] == [f"price:item=item {index}" for index in range(6)]
    assert pooled.coefficients[:6].std() < 0.9 * demand.coefficients[:6].std()
    assert pooled.dissimilarities == pytest.approx(demand.dissimilarities)
    assert pooled.dissimilarity_errors == pytest.approx(demand.dissimilarity_errors)
    assert pooled.build_model(catalog).weights == pytest.approx(demand.build_model(catalog).weights)
