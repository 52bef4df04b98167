"""Simulate customers: `python examples/fill_sheet.py sheet.csv` completes a sheet from `fastmnl experiment ask`.

Choices follow the MNL weights in catalog.csv.
"""

import csv
import sys
import zlib
from itertools import groupby
from pathlib import Path

import fastmnl


def fill_sheet(path):
    rows = list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))
    market = fastmnl.Market(Path(__file__).with_name("catalog.csv"), seed=zlib.crc32(Path(path).read_bytes()))
    for _, group in groupby(rows, lambda row: row["offer"]):
        *item_rows, no_purchase_row = group
        purchase_counts, no_purchase_row["purchases"] = market.show(
            [row["item"] for row in item_rows], int(no_purchase_row["planned"])
        )
        for row, count in zip(item_rows, purchase_counts, strict=True):
            row["purchases"] = count
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["offer", "item", "planned", "purchases"])
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    fill_sheet(sys.argv[1])
