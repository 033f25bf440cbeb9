"""The `patchprior` command. Modules here import the library late, so that `--help` is quick."""
