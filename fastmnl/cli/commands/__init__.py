"""One module per command. Slow imports are lazy, so that --help starts quickly."""
