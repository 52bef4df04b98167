"""Price rules in TOML."""

import pytest

import fastmnl

ALL_KINDS = """
min_margin = 0.3
keep_assortment = true
price_change_cost = { cost = 5, customers = 1000 }
price_ladder = [{ size = "ounces", per = "brand" }]
[[same_price]]
items = ["Café", "007"]
[[price_gap]]
first = "a"
second = "b"
at_least = 0.5
[[rule]]
per = "brand"
at_most = { Acme = 2 }
"""


def test_file_with_byte_order_mark_and_crlf_is_read(tmp_path):
    (tmp_path / "rules.toml").write_text(ALL_KINDS, "utf-8-sig", newline="\r\n")
    *rules, assortment_rule = fastmnl.read_price_rules(tmp_path / "rules.toml")
    assert list(map(repr, rules)) == [
        "MinMargin(0.3)",
        "KeepAssortment()",
        "PriceChangeCost(5, customers=1000)",
        "PriceLadder('ounces', per='brand')",
        "SamePrice(['Café', '007'])",
        "PriceGap('a', 'b', at_least=0.5)",
    ]
    assert (assortment_rule.per, assortment_rule.at_most) == ("brand", {"Acme": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no rules"),
        ("min_volume = 0,97", "not valid TOML.*line 1"),
        ("min_volum = 0.97", "unknown rule 'min_volum'"),
        ("min_volume = true", "fraction is True, but must be a number"),
        ("min_margin = 30", "min_margin: MinMargin.fraction is 30"),
        ("keep_assortment = 1", "must be true or false"),
        ("[[price_ratio]]\nfirst = 'a'\nat_most = 2", "price_ratio number 1: the key 'second' is missing"),
        ("[[price_ratio]]\nfirst = 101", "first is 101, but must be a name in quotes"),
        ("[[price_ladder]]\nsize = 'oz'\nby = 'brand'", "the key 'by' is unknown"),
        ("[[price_ladder]]\nsize = 'oz'\nmin_volume = 0.9", "move it above the first table"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.read_price_rules(tmp_path / "rules.toml")
