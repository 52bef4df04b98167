"""State files of demands, experiments and policies: the archive, saved keys, migrations and locking."""
