"""The subcommands of `forgeline`. Each module has `add_arguments(parser)` and `run(options)`."""
