target_sources(slimwire_objects PRIVATE exact.c indices.c interface.c packed.c safetensors.c tensor.c)
