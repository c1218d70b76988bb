target_sources(slimwire_cli_common PRIVATE link_table.c)
slw_add_command("probe" cli_probe "Measure the links and codecs, and save a profile" MPI SOURCES probe.c)
slw_add_command("explain" cli_explain "Price each way to make a call on a cluster" SOURCES explain.c)
