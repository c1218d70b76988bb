target_sources(slimwire_cli_common PRIVATE npy.c tensor.c)
