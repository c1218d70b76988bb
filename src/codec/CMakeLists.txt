target_sources(slimwire_objects PRIVATE
  cast.c codec.c combine.c dense.c envelope.c exact.c feedback.c frame.c integer.c layout.c plain.c scratch.c sign.c
  sparse.c sum.c topk.c kernels/crc32c.c kernels/kernels.c kernels/scalar.c)
