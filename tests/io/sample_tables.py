"""A catalog and a workbook builder that the table tests share."""

import io

import openpyxl

NAMES = ["Café crème", "007", "NA", "1e5", "=SUM(A1)"]
CLEAN = "item,revenue,weight\nCafé crème,1299.5,0.02\n007,800,0.05\nNA,2350.75,0.011\n1e5,950,0.04\n=SUM(A1),700,0.1\n"


def build_workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(content)
    return content.getvalue()
