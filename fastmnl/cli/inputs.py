"""Pass a command's options to the library's readers."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import fastmnl
from fastmnl._utils.option_names import format_option
from fastmnl.cli.options import CatalogOptions, FileOptions, ItemOptions, LogOptions
from fastmnl.io.columns import OptionalColumnName, make_named_column
lazy from fastmnl.data.categories import LogParts, split_log
lazy from fastmnl.data.schema import merge_schema
lazy from fastmnl.models.demands import load_demand

_SHARED_COLUMN_KEYWORDS = [field.name for field in fields(ItemOptions) if field.name.endswith("_column")]


def load_schemas(read_options: FileOptions, *kinds: str) -> dict[str, fastmnl.Schema]:
    """Load the files of --schema, by kind, for a command that reads one table of each of `kinds`."""
    schemas: dict[str, fastmnl.Schema] = {}
    for path in read_options.schema or ():
        schema = fastmnl.Schema.load(path)
        if schema.kind not in kinds or schemas.setdefault(schema.kind, schema) is not schema:
            raise fastmnl.InputError(
                f"{path} has kind {schema.kind!r}, but --schema takes one file of each kind: {', '.join(kinds)}"
            )
    return schemas


def read_catalog_and_demand(
    file: str, read_options: CatalogOptions, demand_file: Path | None, **keywords: Any
) -> tuple[fastmnl.Catalog, fastmnl.Demand | None]:
    catalog = fastmnl.read_catalog(file, **read_options.get_keywords() | keywords)
    return catalog, None if demand_file is None else load_demand(demand_file, catalog)


def read_log_and_catalog(
    log_file: str, catalog_file: str, read_options: LogOptions, *, sheet_applies_to_log: bool
) -> tuple[fastmnl.SalesLog, fastmnl.Catalog]:
    """Read both tables with the same options. Each named column must exist in at least one of them."""
    log_keywords, catalog_keywords = _share_keywords(read_options, sheet_applies_to_log=sheet_applies_to_log)
    log = fastmnl.read_log(log_file, **log_keywords)
    catalog = fastmnl.read_catalog(catalog_file, **catalog_keywords)
    _check_named_columns(read_options, log.rows.table.column_names, log_file, catalog)
    return log, catalog


def split_log_and_read_catalog(
    log_file: str, catalog_file: str | None, read_options: LogOptions, by: str
) -> tuple[LogParts, fastmnl.Catalog | None]:
    """Read as `read_log_and_catalog` does, but leave the rows of each value of the log's column `by` unparsed."""
    keywords, catalog_keywords = (
        _share_keywords(read_options, sheet_applies_to_log=True) if catalog_file else (read_options.get_keywords(), {})
    )
    has_footfall = keywords.pop("footfall", None) is not None
    log = split_log(
        log_file, by, merge_schema(keywords.pop("schema", None), "log", **keywords), has_footfall=has_footfall
    )
    if not catalog_file:
        return log, None
    catalog = fastmnl.read_catalog(catalog_file, ladder=True, **catalog_keywords)
    _check_named_columns(read_options, log.column_names, log_file, catalog)
    return log, catalog


def _share_keywords(read_options: LogOptions, *, sheet_applies_to_log: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keyword arguments for `read_log` and for `read_catalog`."""
    schemas = load_schemas(read_options, "log", "catalog")
    read_options = replace(read_options, schema=None)
    shared = _get_optional_columns(read_options, _SHARED_COLUMN_KEYWORDS)
    ignored = [OptionalColumnName(name) for name in read_options.ignore_columns or ()]
    log_keywords: dict[str, Any] = read_options.get_keywords() | shared
    log_keywords |= {"schema": schemas.get("log"), "ignore_columns": ignored}
    catalog_keywords: dict[str, Any] = {"schema": schemas.get("catalog"), "ignore_columns": ignored}
    catalog_keywords |= {key: getattr(read_options, key) for key in ("decimal", "encoding", "summary_rows")}
    if "log" in schemas and "catalog" not in schemas:
        names = schemas["log"].to_dict()
        catalog_keywords |= {key: OptionalColumnName(names[key]) for key in _SHARED_COLUMN_KEYWORDS if key in names}
    catalog_keywords |= shared
    if not sheet_applies_to_log:
        catalog_keywords["sheet"] = log_keywords.pop("sheet", None)
    return log_keywords, catalog_keywords


def _check_named_columns(
    read_options: LogOptions, log_columns: list[str], log_file: str, catalog: fastmnl.Catalog
) -> None:
    shared = _get_optional_columns(replace(read_options, schema=None), _SHARED_COLUMN_KEYWORDS)
    for keyword, column_name in [
        *shared.items(),
        *(("ignore_columns", name) for name in read_options.ignore_columns or ()),
    ]:
        if not make_named_column(column_name).find_indices([*log_columns, *catalog.table.column_names]):
            raise fastmnl.TableError(
                f"{format_option(keyword)} names {column_name!r}, "
                f"which is a column of neither {log_file} nor {catalog.table.source}"
            )


def read_assortment_table(file: str, read_options: CatalogOptions, *, ladder: bool = False) -> fastmnl.Catalog:
    """Read a table of items and prices, with the default column names or those of the catalog."""
    keywords = ["item_column", "price_column"]
    saved = next((schema.to_dict() for schema in load_schemas(read_options, "catalog").values()), {})
    columns: dict[str, Any] = {key: OptionalColumnName(saved[key]) for key in keywords if key in saved}
    columns |= _get_optional_columns(read_options, keywords)
    return fastmnl.read_catalog(
        file, encoding=read_options.encoding, summary_rows=read_options.summary_rows, ladder=ladder, **columns
    )


def _get_optional_columns(read_options: ItemOptions, keywords: list[str]) -> dict[str, Any]:
    """Return the column names that are set among `keywords`, each marked as one that a table may lack."""
    return {key: OptionalColumnName(name) for key, name in read_options.get_keywords().items() if key in keywords}
