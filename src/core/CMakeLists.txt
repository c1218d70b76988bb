target_sources(slimwire_objects PRIVATE buffer.c cpu.c dtype.c error.c file.c json.c log.c options.c process.c)
