"""The command-line interface: options, input, output and commands."""
