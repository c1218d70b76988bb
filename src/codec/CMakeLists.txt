target_sources(slimwire_objects PRIVATE
  cast.c codec.c combine.c dense.c envelope.c exact.c feedback.c frame.c integer.c layout.c plain.c scratch.c sign.c
  sparse.c sum.c topk.c kernels/crc32c.c kernels/kernels.c kernels/scalar.c)

if(SLW_X86)
  target_sources(slimwire_objects PRIVATE kernels/avx2.c kernels/crc32c_x86.c)
  set_source_files_properties(kernels/avx2.c kernels/crc32c_x86.c TARGET_DIRECTORY slimwire_objects
                              PROPERTIES COMPILE_OPTIONS "${SLW_AVX2_FLAGS}")
endif()
