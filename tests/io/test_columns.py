"""Column name options."""

from pathlib import Path


def test_same_column_options_work_in_every_pipeline_command(cli):
    Path("log.csv").write_text("offer,SKU,Cena,purchases,customers\n1,a,1,300,1000\n2,a,2,100,1000\n")
    Path("store.csv").write_text("SKU,Cena,cost\na,2,0.5\n")
    options = ["--item-column", "SKU", "--price-column", "Cena"]
    cli("fit", "log.csv", "--catalog", "store.csv", "--features", "Cena", *options, "-o", "fitted.csv")
    cli("price", "fitted.csv", *options, "-o", "priced.csv")
    assert cli("evaluate", "fitted.csv", "priced.csv", *options, as_json=True)["gain"] > 0
    cli("fit", "log.csv", *options, "-o", "derived.csv")
    assert cli("optimize", "derived.csv", *options, as_json=True)["items"] == ["a"]
