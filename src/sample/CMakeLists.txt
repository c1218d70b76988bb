target_sources(slimwire_objects PRIVATE arguments.c batch.c codebooks.c distribution.c draw.c fault.c kernels.c
                                        logprobs.c mt19937.c nucleus.c row.c sampler.c select.c settings.c shard.c
                                        verify.c)
if(SLW_X86)
  target_sources(slimwire_objects PRIVATE kernels_avx2.c kernels_avx512.c)
  set_source_files_properties(kernels_avx2.c TARGET_DIRECTORY slimwire_objects
                              PROPERTIES COMPILE_OPTIONS "${SLW_AVX2_FLAGS}")
  set_source_files_properties(kernels_avx512.c TARGET_DIRECTORY slimwire_objects
                              PROPERTIES COMPILE_OPTIONS "${SLW_AVX512_FLAGS}")
endif()
