"""The benchmarks cover the public interface, and the README agrees with their tables."""

import inspect
import re

import typer

import fastmnl
from bench.headlines import build_headline_rows
from bench.tables import read_table
from bench.test_api_timings import CASES
from fastmnl import plots, structured
from fastmnl.cli.main import app

COMPILING_NAMES = {"warmup", "build-c"}
"""These have no input size. bench/test_production.py times them."""


def test_readme_headlines_match_benchmark_tables():
    assert read_table("headlines") == build_headline_rows(), "run scripts/bench, or pytest bench --write-docs"


def find_timed_names(table):
    """Return the function or command in the first code span of each case, without options."""
    return {re.match(r"`(.*?)(`| -)", name)[1] for name, case in CASES.items() if case[0] == table} | COMPILING_NAMES


def test_every_public_function_is_timed():
    names = {
        prefix + name
        for prefix, module in {"": fastmnl, "structured.": structured}.items()
        for name in module.__all__
        if inspect.isroutine(getattr(module, name))
    }
    plot_functions = inspect.getmembers(plots, inspect.isfunction)
    names |= {
        f"plots.{name}" for name, value in plot_functions if value.__module__ == plots.__name__ and name[0] != "_"
    }
    assert {"optimize", "structured.simulate", "plots.plot_errors"} <= names
    assert names - find_timed_names("call-timings") == set()


def iter_command_names(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {subcommand}" for subcommand in iter_command_names(command))
        elif not command.hidden:
            yield name


def test_every_command_is_timed():
    names = set(iter_command_names(typer.main.get_command(app)))
    assert {"optimize", "bandit ask"} <= names
    assert names - find_timed_names("command-timings") == set()
