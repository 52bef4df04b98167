"""Reports on a plan, as an HTML page or a workbook."""
