"""Summary rows are dropped, and items that resemble them are kept."""

import io

import numpy as np
import pytest

import fastmnl
from fastmnl import structured

ITEMS = "item,revenue,weight\na,10,0.2\nb,8,0.5\nc,3,1\n"
LOG = "offer,item,purchases,customers\n"
OFFER_TOTALS = (
    "1,Whole shop,300,1000\n1,a,200,1000\n1,b,100,1000\n2,a,400,2000\n2,b,200,2000\n2,Whole shop,600,2000\n"
    "3,a,246,1230\n3,b,123,1230\n3,Whole shop,369,1230\n"
)


def make_file(text):
    return io.BytesIO(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        ITEMS + "Total (3 items),21,1.7\n",
        ITEMS + "Celkový součet,21,\n",
        ITEMS + ",21,1.7\n",
        ITEMS + "Average,7,0.57\n",
        ITEMS + "Mean,7,0.5667\nGrand total,21,1.7\nMax,10,1\n",
        "item,revenue,weight\nAll items,21,1.7\na,10,0.2\nb,8,0.5\nc,3,1\n",
        "item,revenue,weight\na,10,0.2\nb,8,0.5\nBlack total,18,0.7\nc,3,1\nGreen total,3,1\nTotal,21,1.7\n",
    ],
)
def test_catalog_summary_rows_are_dropped(text):
    catalog = fastmnl.read_catalog(make_file(text))
    assert catalog.names == ["a", "b", "c"]
    assert "as a summary of the others" in catalog.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        ITEMS + "Total,4,0.3\n",
        ITEMS + "Pepsi Max,10,1\n",
        "item,price\nBasic,10\nPro,20\nMax,30\n",
        "item,price\ncontrol,12.95\na,10.36\nb,11.66\nc,14.25\nd,15.54\n",
        "item,price,cost\na,10,3.33\nb,20,6.67\nc,30,10\n",
        "item,revenue,weight\na,1,0.1\nb,2,0.2\nc,3,0.3\n",
        "item,revenue,weight\na,4,0.1\nb,6,0.3\nc,5,0.2\n",
        "item,revenue,weight,note\na,5,1,x\nb,5,1,y\nc,5,1,\n",
        "item,revenue,weight\na,0,0\nb,0,0\nc,0,0\n",
    ],
)
def test_items_that_resemble_summaries_are_kept(text):
    assert len(fastmnl.read_catalog(make_file(text))) == text.count("\n") - 1


@pytest.mark.parametrize(
    "rows",
    [
        "1,a,200,1000\n1,b,100,1000\n1,Summe,300,1000\n",
        OFFER_TOTALS.replace("Whole shop", "Shop total"),
        "1,a,200,1000\n1,b,100,1000\n,,300,\n",
        "1,a,100,500\n1,b,50,500\n1,,150,\n2,a,100,500\n2,b,50,500\n2,,150,\nAll,,300,\n",
        "1,a,123,615\n1,b,60,615\n2,a,77,385\n2,b,40,385\nAll offers,a,200,1000\nAll offers,b,100,1000\n",
    ],
)
def test_log_totals_are_dropped(rows):
    log = fastmnl.read_log(make_file(LOG + rows))
    assert "as a summary of the others" in log.notes[0]
    assert fastmnl.fit_demand(log).weights == pytest.approx([2 / 7, 1 / 7])


def test_nested_subtotals_are_dropped_around_item_named_total_care():
    rows = "a,10\nTotal Care,8\nBlack total,18\nb,3\nc,4\nGreen total,7\nTea total,25\nd,2\ne,9\nCups total,11\n"
    catalog = fastmnl.read_catalog(make_file(f"item,revenue\n{rows}Grand total,36\nAverage,6\nCount,6\n"))
    assert catalog.names == ["a", "Total Care", "b", "c", "d", "e"]


def test_log_subtotals_with_different_labels_are_dropped():
    sales = {"a": 30, "b": 10, "Tea total": 40, "c": 5, "d": 20, "Cups total": 25, "Grand total": 65}
    assert fastmnl.read_log({"item": list(sales), "units": list(sales.values())}).names == ["a", "b", "c", "d"]


def test_log_total_with_mismatched_sum_is_rejected():
    text = LOG + "1,a,200,1000\n1,b,100,1000\n1,Total,340,1000\n"
    with pytest.raises(fastmnl.TableError, match="summary_rows='drop'"):
        fastmnl.read_log(make_file(text))
    assert fastmnl.read_log(make_file(text), summary_rows="drop").names == ["a", "b"]


def test_item_whose_sales_equal_sum_of_others_is_kept():
    assert fastmnl.read_log(make_file(LOG + "1,a,100,1000\n1,b,200,1000\n1,c,300,1000\n")).names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "prices", [[5, 10, 15, 20, 50], [1, 2, 3, 6, 12], [15, 25, 35, 75], [100, 40, 30, 20, 10], [9, 19, 29, 42, 99]]
)
def test_price_ladder_step_equal_to_sum_of_others_is_kept(prices):
    names = ["Basic", "Plus", "Pro", "Team", "Enterprise"][: len(prices)]
    plans = {"item": names, "price": prices, "cost": [price / 2 for price in prices]}
    assert fastmnl.read_catalog(plans).names == structured.read_arms(plans).names == names


@pytest.mark.parametrize("total", ["Total,50,", "Summe,50,1.1", "All plans,50,1.1"])
def test_arm_table_total_is_dropped(total):
    text = f"arm,price,probability\na,5,0.5\nb,10,0.3\nc,15,0.2\nd,20,0.1\n{total}\n"
    with pytest.warns(UserWarning, match="row 6 .* as a summary of the others"):
        assert structured.read_arms(make_file(text), "monotone").names == ["a", "b", "c", "d"]


def test_arm_table_with_one_row_per_outcome_is_kept():
    arms = {"arm": [*"aabbcc"], "reward": [0, 1, 0, 2, 0, 3], "probability": [0.5, 0.5, 0.5, 0.5, 0.5, 0.5]}
    assert structured.read_arms(arms).rewards.tolist() == [[0, 1], [0, 2], [0, 3]]


@pytest.mark.parametrize(
    "text",
    [
        ITEMS + "Everything,21,1.7\n",
        ITEMS + "Typical,7,0.5667\n",
        ITEMS + "Total,30,2\n",
        ITEMS + "Average,6,0.4\n",
        "item,revenue,weight\nTotal,30,2\na,10,0.2\nb,8,0.5\nc,3,1\n",
        "item,revenue,weight\na,10,0.2\nb,8,0.5\nSubtotal,9,0.6\nc,3,1\n",
        "item,revenue,weight\nThe lot,21,1.7\na,10,0.2\nb,8,0.5\nc,3,1\n",
        "item,revenue,weight\na,10.5,0.2\nb,8.2,0.5\nBlack teas,18.7,0.7\nc,3,1\nGreen teas,3,1\nTeas,21.7,1.7\n",
        "item,revenue,weight\na,1,1\nb,2,2\nc,3,3\nTotal Care,6,6\n",
    ],
)
def test_ambiguous_catalog_row_is_refused_until_summary_rows_is_given(text):
    with pytest.raises(fastmnl.TableError, match=r"summary_rows='drop'.*summary_rows='keep'"):
        fastmnl.read_catalog(make_file(text))
    assert fastmnl.read_catalog(make_file(text), summary_rows="drop").names == ["a", "b", "c"]
    assert len(fastmnl.read_catalog(make_file(text), summary_rows="keep")) == text.count("\n") - 1


def test_ambiguous_log_rows_are_refused_until_summary_rows_is_given():
    with pytest.raises(fastmnl.TableError, match="'Whole shop' looks like a row of totals"):
        fastmnl.read_log(make_file(LOG + OFFER_TOTALS))
    assert fastmnl.read_log(make_file(LOG + OFFER_TOTALS), summary_rows="drop").names == ["a", "b"]
    assert "Whole shop" in fastmnl.read_log(make_file(LOG + OFFER_TOTALS), summary_rows="keep").names


def test_command_names_and_accepts_summary_rows(cli, tmp_path):
    (tmp_path / "catalog.csv").write_text(ITEMS + "Everything,21,1.7\n")
    assert "--summary-rows drop" in " ".join(cli("optimize", "catalog.csv", fails=True).split())
    assert cli("optimize", "catalog.csv", "--summary-rows", "drop", as_json=True)["items"] == ["a", "b"]
    assert cli("optimize", "catalog.csv", "--summary-rows", "keep", as_json=True)["items"] == ["Everything"]


@pytest.mark.parametrize("kind", ["equal", "duplicated", "ladder", "random"])
def test_table_without_summary_rows_keeps_every_row(kind):
    rng = np.random.default_rng(0)
    for row_count in [*range(2, 21), 60, 100] * 3:
        prices = {
            "equal": np.full(row_count, 19.99),
            "duplicated": np.repeat(rng.integers(5, 90, row_count) - 0.01, 2)[:row_count],
            "ladder": rng.choice([1, 5, 10]) * np.arange(1.0, row_count + 1),
            "random": rng.uniform(1, 100, row_count).round(2),
        }[kind]
        names = [f"model {index}" for index in range(row_count)]
        # The third step of a ladder is the sum of the first two, which is ambiguous under such a name.
        rows = [row for row in rng.permutation(row_count) if kind != "ladder" or row not in (2, row_count - 3)]
        for row, name in zip(rows, ["Total Care", "Pepsi Max", "All Bran", "Average Joe", "Max"], strict=False):
            names[row] = name
        table = {"item": names, "price": prices, "cost": (0.375 * prices).round(2)}
        assert fastmnl.read_catalog(table).names == names
        assert structured.read_arms(table).names == names
