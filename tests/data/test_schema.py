"""Saved schemas: the file format, and the decisions that a schema pins."""

import tomllib
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, strategies as st

import fastmnl
from fastmnl import structured
from fastmnl.io.toml import format_toml
from tests.conftest import ROOT

FIRST_WEEK = """date;SKU;qty;price;Zustand;comment;Währung
13.01.2025;tea;1;2,50;versandt;gift;EUR
13.01.2025;mate;2;8,00;versandt;;EUR
14.01.2025;tea;4;10,00;versandt;;EUR
14.01.2025;mate;1;4,00;versandt;;EUR
"""


@pytest.fixture
def schema_path(tmp_path):
    (tmp_path / "first.csv").write_text(FIRST_WEEK)
    fastmnl.inspect_table(tmp_path / "first.csv", item_column="SKU").schema.save(tmp_path / "schema.toml")
    return tmp_path / "schema.toml"


def read_next_week(schema_path, text, **options):
    (path := schema_path.with_name("next.csv")).write_text(text)
    return fastmnl.read_log(path, schema=schema_path, **options)


@given(st.text(), st.lists(st.text()), st.dictionaries(st.text(), st.text()))
def test_toml_writer_round_trips_any_text(text, texts, mapping):
    document = {"table": mapping, "version": 1, "text": text, "texts": texts}
    assert tomllib.loads(format_toml(document)) == document


def test_saved_schema_lists_every_decision(schema_path):
    assert tomllib.loads(schema_path.read_text()) == {
        "version": 1,
        "kind": "log",
        "layout": "long",
        **{"item_column": "SKU", "chosen_column": "qty", "date_column": "date", "price_column": "price"},
        **{"status_column": "Zustand", "statuses": {"versandt": "sale"}, "ignore_columns": ["comment"]},
        "known_columns": FIRST_WEEK.split()[0].split(";"),
        **{"missing_rows": "infer", "amounts": "price=total", "date_order": "dmy", "decimal": ","},
    }


def test_schema_resolves_export_that_is_ambiguous_alone(schema_path):
    text = "date;SKU;qty;price;Zustand\n01.02.2025;tea;2;1.000;versandt\n01.03.2025;tea;2;1.000;versandt\n"
    log = read_next_week(schema_path, text)
    assert log.offer_names() == ["2025-02-01", "2025-03-01"]
    assert log.catalog().prices == [500]
    assert read_next_week(schema_path, text, amounts="unit").catalog().prices == [1000]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4,00;versandt", "4,00;offen", r"not mapped \('offen'\)"),
        ("4,00;versandt", "4,00;", r"not mapped \(''\)"),
        ("gift;EUR", "gift;CHF", "several currencies"),
        ("comment", "store", "'store' is not in the schema; name it with store_column="),
        ("comment", "cost", "'cost' is not in the schema"),
        ("qty", "quantity", "has no column 'qty'"),
    ],
)
def test_change_that_could_matter_is_rejected(schema_path, old, new, message):
    with pytest.raises(fastmnl.TableError, match=message):
        read_next_week(schema_path, FIRST_WEEK.replace(old, new))


def test_arguments_extend_statuses_and_new_free_text_is_accepted(schema_path):
    text = FIRST_WEEK.replace("4,00;versandt", "4,00;offen").replace("comment", "notes")
    assert read_next_week(schema_path, text, statuses={"offen": "ignore"}).dropped_rows == {"Zustand is offen": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('kind = "log"', "has no version"),
        ('version = 2\nkind = "log"', "has version 2"),
        ("version = 1", "kind is None"),
        ('version = 1\nkind = "log"\nitem_colum = "a"', "unknown key 'item_colum'; did you mean 'item_column'"),
        ('version = 1\nkind = "log"\nweight_column = "a"', "does not apply to a table of kind 'log'"),
        ('version = 1\nkind = "log"\nitem_column = 3', "must be a string"),
        ('version = 1\nkind = "log"\n[statuses]\na = "keep"', "must be 'sale' or 'refund' or 'ignore'"),
        ('version = 1\nkind = "catalog"', "has kind 'catalog', but the table is read as 'log'"),
        ("version = ", "not a schema in TOML format"),
    ],
)
def test_invalid_schema_file_names_cause(schema_path, text, message):
    schema_path.write_text(text)
    with pytest.raises(fastmnl.InputError, match=message):
        read_next_week(schema_path, FIRST_WEEK)


@pytest.mark.parametrize("name", ["sales", "survey", "till"])
def test_pinned_schema_gives_same_log(name):
    table = pd.read_csv(ROOT / f"examples/{name}.csv").rename(columns={"respondent": "id"})
    table = table.assign(task=table.index // 3) if name == "survey" else table
    expected = fastmnl.read_log(table)
    log = fastmnl.read_log(table, schema=fastmnl.inspect_table(table).schema)
    assert log.to_frame().equals(expected.to_frame())
    assert log.person_labels() == expected.person_labels()


@pytest.mark.parametrize("where", [{"size=L": [1, 2]}, "item!=b"])
def test_catalog_schema_round_trips(where, tmp_path):
    table = {"item": ["a", "b"], "revenue": [1, 2], "u": [0.5, 1], "size=L": [1, 2]}
    inspection = fastmnl.inspect_table(table, where=where, utility_column="u")
    inspection.schema.save(tmp_path / "catalog.toml")
    assert fastmnl.Schema.load(tmp_path / "catalog.toml") == inspection.schema
    assert len(fastmnl.read_catalog(table, schema=tmp_path / "catalog.toml")) == inspection.kept_row_count


def test_ignored_column_loses_role_but_stays_readable():
    table = {"item": ["a", "b"], "revenue": [1, 2], "available": ["yes", "no"]}
    catalog = fastmnl.read_catalog(table, ignore_columns="available")
    assert catalog.available.all()
    assert "available" in catalog.to_dict()
    with pytest.raises(fastmnl.TableError, match="has no column 'availble'"):
        fastmnl.read_catalog(table, ignore_columns="availble")


def test_arms_and_results_accept_schema():
    arms = structured.read_arms(
        {"arm": ["a", "b"], "reward": ["1,500", "2,500"]}, schema=fastmnl.Schema("arms", decimal=",")
    )
    policy = structured.DualIndex(arms.rewards, names=arms.names)
    structured.tell_sheet(policy, {"arm": ["a"], "reward": ["1,500"]}, schema=fastmnl.Schema("results", decimal=","))
    assert (arms.rewards.max(), policy.pulls.tolist()) == (2.5, [1, 0])


def test_cli_inspects_saves_and_reuses_schemas(cli):
    Path("log.csv").write_text(FIRST_WEEK.replace("4,00;versandt", "4,00;storniert") + ";Total;8;;;;\n")
    Path("shop.csv").write_text("SKU,margin\ntea,1\nmate,3\n")
    assert "--statuses versandt=sale --statuses storniert=ignore" in cli(
        "fit", "log.csv", "--item-column", "SKU", "--summary-rows", "drop", fails=True
    )
    options = [
        "--item-column",
        "SKU",
        "--status-column",
        "Zustand",
        "--statuses",
        "versandt=sale",
        "--statuses",
        "storniert=ignore",
    ]
    report = cli("inspect", "log.csv", *options, "--save-schema", "log.toml", as_json=True)
    assert report["dropped_rows"] == {"Zustand is storniert": 1, "summary row": 1}
    assert (report["kept_row_count"], report["totals"]["units"], report["totals"]["price_times_gross_units"]) == (
        3,
        7,
        20.5,
    )
    assert "rows dropped (summary row): 1" in cli("inspect", "log.csv", "--schema", "log.toml")
    cli("inspect", "shop.csv", "--item-column", "SKU", "--revenue-column", "margin", "--save-schema", "shop.toml")
    fit = ["fit", "log.csv", "--catalog", "shop.csv", "--no-purchase-share", 0.5, "--missing-rows", "zero"]
    cli(*fit, "--schema", "shop.toml", "--schema", "log.toml", "-o", "fitted.csv")
    best = cli("optimize", "fitted.csv", "--schema", "shop.toml", as_json=True)
    assert best["revenue"] == pytest.approx(11 / 14)
    assert "is also an input" in cli("inspect", "log.csv", "--save-schema", "log.csv", fails=True)
