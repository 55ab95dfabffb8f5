"""The subcommands of `lbsd`, by product. Each imports what it uses only when it runs."""
