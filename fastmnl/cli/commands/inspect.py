"""fastmnl inspect"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.output import Output
lazy from fastmnl.cli.targets import check_output_path

EXAMPLES = o.format_examples(
    "inspect catalog.csv",
    "inspect orders.csv --statuses Shipped=sale --statuses Cancelled=ignore --save-schema orders.toml",
    "inspect next-week.csv --schema orders.toml --format json",
)

TableKind = StrEnum("TableKind", "log catalog")


@o.expand_option_groups
def inspect_table(
    file: o.TableFile,
    output: o.OutputOptions,
    log_options: o.LogOptions,
    catalog_options: o.CatalogOptions,
    kind: Annotated[TableKind | None, o.option("--kind", "The kind of table. By default it is inferred.")] = None,
    ladder: Annotated[bool, o.option("--ladder", "Allow repeated items in a catalog, as on a price ladder.")] = False,
    save_schema: Annotated[
        Path | None, o.option("--save-schema", "Save the schema as TOML, for --schema.", panel="Output")
    ] = None,
) -> None:
    """Show how a log or a catalog is read.

    Lists the role of each column, the rows that are kept and dropped, and totals to compare with the source system.
    """
    inputs = [file, log_options.footfall]
    writer = Output(**vars(output), inputs=[*inputs, *(log_options.schema or ())])
    if save_schema:
        check_output_path(save_schema, inputs)
        if output.output_path and save_schema.resolve() == output.output_path.resolve():
            raise fastmnl.InputError(f"{save_schema} is given for both the result and the schema")
    keywords = catalog_options.get_keywords() | log_options.get_keywords()
    keywords |= {"kind": kind and kind.value, "ladder": ladder}
    inspection = fastmnl.inspect_table(file, **keywords)
    report_diagnostics(inspection)
    if save_schema:
        inspection.schema.save(save_schema)
    summary = inspection._get_summary()
    writer.write(inspection.to_dict(), summary if writer.is_json else _flatten_summary(inspection), digits=15)


def _flatten_summary(inspection: fastmnl.Inspection) -> dict[str, Any]:
    """Return the summary as scalars, without the column names that the table of roles already shows."""
    settings = {
        key: ", ".join(value) if isinstance(value, tuple) else value
        for key, value in inspection.schema.to_dict().items()
        if not key.endswith(("_column", "_columns", "statuses"))
    }
    statuses = {f"status {value!r}": meaning for value, meaning in (inspection.schema.statuses or {}).items()}
    counts = {"rows read": inspection.row_count, "rows kept": inspection.kept_row_count}
    dropped = {f"rows dropped ({reason})": row_count for reason, row_count in inspection.dropped_rows.items()}
    return settings | statuses | counts | dropped | inspection.totals
