target_sources(slimwire_objects PRIVATE activations.c calls.c exchange.c gather.c lengths.c tokens.c worker.c)
