"""Columns without a role: those that could change the result are errors, and the others need no option."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastmnl
from fastmnl.data import column_profile
from tests.data.logs.sample_logs import fit_weights

ITEMS = np.array(["tea", "mate", "cola", "kefir"])


def make_order_lines(row_count=3000, seed=0):
    rng = np.random.default_rng(seed)
    orders = np.arange(row_count) // 2
    return pd.DataFrame(
        {
            "order": orders,
            "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(orders * 60 // row_count, "D"),
            "item": rng.choice(ITEMS, row_count, p=[0.4, 0.3, 0.2, 0.1]),
            "quantity": rng.integers(1, 4, row_count),
        }
    )


def make_store_panel(column_name, store_count=3, day_count=20):
    """Only the first store lists kefir."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [range(store_count), range(day_count), ITEMS], names=[column_name, "day", "item"]
    )
    panel = index.to_frame(index=False).assign(units=rng.poisson(30, len(index)))
    return panel[(panel.item != "kefir") | (panel[column_name] == 0)]


def compute_shares(lines):
    return (lines.groupby("item").quantity.sum() / lines.quantity.sum()).to_dict()


@pytest.mark.parametrize(
    ("column_name", "store_count", "day_count"), [("x7", 2, 3), ("Filiale", 3, 20), ("city", 5, 9), ("k", 400, 8)]
)
def test_column_that_completes_key_is_reported(column_name, store_count, day_count):
    panel = make_store_panel(column_name, store_count, day_count)
    with pytest.raises(fastmnl.TableError, match=f"store_column='{column_name}'.*ignore_columns='{column_name}'"):
        fastmnl.read_log(panel)
    expected = fit_weights(panel.rename(columns={column_name: "store"}))
    assert fit_weights(fastmnl.read_log(panel, store_column=column_name)) == pytest.approx(expected)
    assert fastmnl.read_log(panel, ignore_columns=column_name).offers.offer_count == day_count
    assert fastmnl.read_log(panel, where=f"{column_name}=1").names == ["tea", "mate", "cola"]


def test_sample_finds_key_and_full_scan_finds_rare_values(monkeypatch):
    monkeypatch.setattr(column_profile, "_SAMPLE_ROW_COUNT", 1000)
    with pytest.raises(fastmnl.TableError, match="'x7' separates the repeated rows"):
        fastmnl.read_log(make_store_panel("x7", 10, 300))
    lines = make_order_lines(20_000).assign(price=2, x1="EUR", x2="delivered")
    with pytest.raises(fastmnl.TableError, match="'x1' has several currencies"):
        fastmnl.read_log(lines.assign(x1=lines.x1.mask(lines.index == 77, "PLN")))
    with pytest.raises(fastmnl.TableError, match="'x2' looks like a status"):
        fastmnl.read_log(lines.assign(x2=lines.x2.mask(lines.index == 77, "voided")))


def test_order_attribute_with_different_assortments_is_reported():
    lines = make_order_lines()
    lines = lines.assign(x7=lines.order % 3)
    assert fit_weights(lines) == pytest.approx(compute_shares(lines))
    with pytest.raises(fastmnl.TableError, match="'x7' divides the rows into groups that sell different items"):
        fastmnl.read_log(lines[(lines.item != "kefir") | (lines.x7 == 0)])


@pytest.mark.parametrize(
    ("column_name", "kept", "dropped"),
    [
        ("Zustand", "A", "B"),
        ("x7", "versandt", "storniert"),
        ("payment_type", "settled", "refunded"),
        ("estado", "ok", "pendiente"),
        ("x7", "livré", "Annulée"),
        ("Financial Status", "paid", "pending"),
        ("is_cancelled", False, True),
        ("type", "transaction", "addtocart"),
        ("eventType", 4, 1),
    ],
)
def test_status_column_must_be_mapped_filtered_or_ignored(column_name, kept, dropped):
    lines = make_order_lines()
    is_dropped = lines.index % 17 == 0
    lines[column_name] = np.where(is_dropped, dropped, kept)
    with pytest.raises(fastmnl.TableError, match=f"'{column_name}' looks like a status"):
        fastmnl.read_log(lines)
    log = fastmnl.read_log(lines, status_column=column_name, statuses={kept: "sale", dropped: "ignore"})
    assert fit_weights(log) == pytest.approx(compute_shares(lines[~is_dropped]))
    assert sum(log.dropped_rows.values()) == is_dropped.sum()
    filtered = fastmnl.read_log(lines, where={column_name: str(kept).lower() if kept is False else kept})
    assert filtered.dropped_rows == {"filtered out": is_dropped.sum()}
    assert fit_weights(fastmnl.read_log(lines, ignore_columns=[column_name])) == pytest.approx(compute_shares(lines))


def test_opaque_status_is_found_by_association_with_items():
    lines = make_order_lines()
    lines["x7"] = np.where((lines.item == "mate") & (lines.index % 3 == 0), "Q", "Z")
    with pytest.raises(fastmnl.TableError, match="status_column='x7'"):
        fastmnl.read_log(lines)


@pytest.mark.parametrize("has_quantity", [True, False])
def test_refund_status_cancels_sales(has_quantity):
    sales = make_order_lines().assign(quantity=1, status="ok")
    refunds = sales[sales.item == "tea"].tail(50).assign(status="back")
    lines = pd.concat([sales, refunds]).drop(columns=[] if has_quantity else ["quantity"])
    log = fastmnl.read_log(lines, statuses={"OK": "sale", "back": "refund"})
    assert log.purchases.sum() == len(sales) - 50
    with pytest.raises(fastmnl.TableError, match=r"not mapped \('back'\)"):
        fastmnl.read_log(lines, statuses={"ok": "sale"})


@pytest.mark.parametrize(
    ("column_name", "values"), [("x7", ["€", "£"]), ("Währung", [978, 756]), ("u", ["sek", "NOK"])]
)
def test_mixed_currencies_are_rejected(column_name, values):
    lines = make_order_lines().assign(price=3, **{column_name: values * 1500})
    with pytest.raises(fastmnl.TableError, match=f"'{column_name}' has several currencies"):
        fastmnl.read_log(lines)
    assert fastmnl.read_log(lines, where={column_name: values[0]}).dropped_rows == {"filtered out": 1500}


def test_mixed_currencies_are_rejected_in_catalogs_and_cells():
    catalog = {
        "item": ["a", "b", "c"],
        "revenue": [3, 400, 5],
        "unit": ["USD", "JPY", "USD"],
        "tier": ["$", "$$", "$$$"],
    }
    with pytest.raises(fastmnl.TableError, match="'unit' has several currencies"):
        fastmnl.read_catalog(catalog)
    assert fastmnl.read_catalog(catalog, where="unit=USD").names == ["a", "c"]
    assert len(fastmnl.read_catalog(catalog, ignore_columns="unit")) == 3
    with pytest.raises(fastmnl.TableError, match="different currency"):
        fastmnl.fit_demand(make_order_lines().assign(price=["$3", "¥400"] * 1500), "price")


def test_count_column_is_reported_if_quantity_is_missing_or_constant():
    panel = make_store_panel("store").rename(columns={"units": "x7"})
    for pack_size in (1, np.where(panel.item == "tea", 2, 1)):
        with pytest.raises(fastmnl.TableError, match="'x7' looks like a count, while 'qty' hardly varies"):
            fastmnl.read_log(panel.assign(qty=pack_size))
    assert fastmnl.read_log(panel.assign(qty=1), chosen_column="x7").purchases.sum() == panel.x7.sum()
    assert fastmnl.read_log(panel.assign(qty=1), chosen_column="qty").purchases.sum() == len(panel)
    with pytest.raises(fastmnl.TableError, match="'x7' looks like a count, but the log has no quantity column"):
        fastmnl.read_log(make_order_lines().rename(columns={"quantity": "x7"}))


@pytest.mark.parametrize(
    "separator", [{"Beleg": ["a1", "a2", "a3"]}, {"date": ["2025-01-01 09:00", "2025-01-02 09:00", "2025-01-02 17:00"]}]
)
def test_equal_sales_are_summed_if_any_column_separates_them(separator):
    rows = {"date": ["2025-01-01", "2025-01-02", "2025-01-02"], "item": ["tea"] * 3, "quantity": [24] * 3}
    with pytest.raises(fastmnl.TableError, match="delete duplicate rows"):
        fastmnl.read_log(rows)
    assert fastmnl.read_log(rows | separator).purchases.tolist() == [24, 48]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_orders", [True, False])
def test_ordinary_columns_need_no_option(seed, has_orders):
    rng = np.random.default_rng(seed)
    lines = make_order_lines(seed=seed)
    buyers = rng.integers(300, size=1500)[lines.order]
    prices = lines.item.map({"tea": 3, "mate": 4, "cola": 2, "kefir": 5})
    extras = {
        "price": prices,
        "Kunde": [f"name {buyer}" for buyer in buyers],
        "state": np.array(["CA", "NY", "TX"])[buyers % 3],
        "Ort": np.array(["Mountain View", "Cartagena"])[buyers % 2],
        "marital_status": np.array(["single", "married"])[buyers % 2],
        "comment": rng.choice(["", "cancelled by phone, then reordered", "gift"], len(lines)),
        "Zahlweise": rng.choice(["bar", "Karte"], 1500)[lines.order],
        "Steuer": prices * lines.quantity * 0.19,
        "Summe": prices * lines.quantity,
        "Pos": lines.index % 2 + 1,
        "kind": np.where(lines.item == "cola", "cart", "shelf"),
        "currency": "EUR",
        "status": rng.choice(["Shipped", "Delivered"], len(lines)),
        "promo": (lines.date.dt.day % 7 == 0) & (lines.item == "tea"),
    }
    table = pa.table(lines.assign(**extras).drop(columns=[] if has_orders else ["order"]))
    table = table.append_column("tags", pa.array([[1, 2]] * len(lines)))
    table = table.append_column("status_log", pa.array([{"a": 1}] * len(lines)))
    table = table.append_column("wait", pa.array(rng.integers(99, size=len(lines)), pa.duration("s")))
    table = table.append_column("blob", pa.array([rng.bytes(3) for _ in range(len(lines))]))
    table = table.append_column("key", pa.array([uuid.UUID(int=row).bytes for row in range(len(lines))], pa.uuid()))
    assert fit_weights(table) == pytest.approx(compute_shares(lines))


def test_state_column_is_a_province_only_next_to_an_address():
    lines = make_order_lines()
    lines["state"] = np.where((lines.item == "tea") & (lines.index % 3 == 0), "X", "C")
    with pytest.raises(fastmnl.TableError, match="status_column='state'"):
        fastmnl.read_log(lines)
    assert fit_weights(lines.assign(city=lines.state + " town")) == pytest.approx(compute_shares(lines), rel=1e-3)


def test_saved_schema_rechecks_column_that_had_no_evidence():
    lines = make_order_lines()
    lines["kind"] = np.random.default_rng(1).choice(["web", "app"], len(lines))
    schema = fastmnl.inspect_table(lines).schema
    assert fastmnl.read_log(lines, schema=schema).purchases.sum() == lines.quantity.sum()
    lines.loc[::10, "kind"] = "canceled"
    with pytest.raises(fastmnl.TableError, match="'kind' looks like a status"):
        fastmnl.read_log(lines, schema=schema)
