"""`python -m timl_dist` is the `timl` command."""

from timl_dist.cli.main import main

main()
