"""One module per command. Heavy imports stay inside the functions, so `opd --help` is quick."""
