target_sources(slimwire_cli_common PRIVATE common/input.c common/options.c common/output.c common/timing.c)
