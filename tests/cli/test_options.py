"""Command and option names are literals, so that renaming an identifier cannot change the command line."""

import inspect
from typing import get_args

import pytest
from typer.models import ArgumentInfo, OptionInfo

from fastmnl.cli.main import app

GROUPS = [app, *(group.typer_instance for group in app.registered_groups)]
COMMANDS = [command for group in GROUPS for command in group.registered_commands]


def test_command_names_are_literals():
    assert COMMANDS
    assert [command.callback.__name__ for command in COMMANDS if command.name is None] == []


@pytest.mark.parametrize("command", [app.registered_callback, *COMMANDS], ids=lambda command: command.callback.__name__)
def test_option_names_are_literals(command):
    for name, parameter in inspect.signature(command.callback).parameters.items():
        if name == "context":
            continue
        _, declaration = get_args(parameter.annotation)
        if not isinstance(declaration, ArgumentInfo):
            # Inside `Annotated`, Typer stores the first name in `default`, which is otherwise Ellipsis.
            assert isinstance(declaration, OptionInfo), name
            assert str(declaration.default).startswith("--"), name


def test_summary_rows_option_is_limited_to_catalogs_logs_and_arm_tables():
    (bandit_app,) = [group.typer_instance for group in app.registered_groups if group.name == "bandit"]
    names = {
        command.name
        for command in bandit_app.registered_commands
        if "summary_rows" in inspect.signature(command.callback).parameters
    }
    assert names == {"new", "update", "bound", "simulate"}
