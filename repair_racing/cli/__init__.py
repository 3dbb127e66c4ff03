"""The `repair-racing` command, one module a subcommand."""
