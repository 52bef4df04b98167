"""The `fastmnl price` command."""

import pytest

from tests.conftest import EXAMPLES

CATALOG = EXAMPLES / "catalog.csv"
SALES = EXAMPLES / "sales.csv"


def test_price_reads_fit_output_and_optimize_reads_price_output(cli):
    fit = cli("fit", SALES, "--features", "price,item", as_json=True)
    assert fit["coefficients"]["price"] == pytest.approx(-0.35, abs=2 * fit["standard_errors"]["price"])
    cli("fit", SALES, "--features", "price,item", "--catalog", CATALOG, "-o", "demand.csv")
    cli("price", "demand.csv", "-k", 4, "-o", "priced.csv")
    priced, offered = cli("price", "demand.csv", "-k", 4, as_json=True), cli("optimize", "priced.csv", as_json=True)
    assert offered["revenue"] == pytest.approx(priced["profit"])
    assert priced["profit"] > cli("optimize", "demand.csv", "-k", 4, as_json=True)["revenue"]


def test_rules_from_file_and_options_apply_together(cli, tmp_path):
    (tmp_path / "items.csv").write_text("item,price,cost,base_utility,sensitivity\na,4,3,5,1\nb,3,1,2,1\n")
    (tmp_path / "rules.toml").write_text("[[price_gap]]\nfirst = 'a'\nsecond = 'b'\nat_most = 1.5\nname = 'a_gap'\n")
    command = ("price", "items.csv", "--rules", "rules.toml", "--max-price-changes", 1, "--min-margin", 0.1)
    result = cli(*command, as_json=True)
    assert (result["prices"], result["change_count"], result["proven"]) == ([4.5, 3], 1, True)
    binding = {row["rule"]: row["binding"] for row in result["rules"]}
    assert binding == {"a_gap": True, "--max-price-changes 1": True, "--min-margin 0.1": False}
    assert "rule 1: a_gap binds, and costs" in cli(*command)
    cli(*command, "-o", "plan.csv")
    assert cli("price", "items.csv", "--previous", "plan.csv", "--change-cost", 9, as_json=True)["prices"] == [4.5, 3]
