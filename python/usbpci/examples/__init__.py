"""Programs for tinygrad to try a GPU with. Each also runs as a script, without this package."""
