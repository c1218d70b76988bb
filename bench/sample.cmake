slw_add_command("bench sample" bench_sample "Time the sampler against an argmax, sorting and llama.cpp"
                SOURCES sample/baselines.c sample/sample.c)

set(SLW_LLAMA_PREFIX "" CACHE PATH "Where llama.cpp is installed, to time it in `slimwire bench sample`")
if(SLW_LLAMA_PREFIX)
  find_library(SLW_LLAMA_LIBRARY llama PATHS ${SLW_LLAMA_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
  target_sources(slimwire_cli PRIVATE sample/llama.c)
  target_link_libraries(slimwire_cli PRIVATE ${SLW_LLAMA_LIBRARY})
  set_source_files_properties(sample/llama.c TARGET_DIRECTORY slimwire_cli
                              PROPERTIES COMPILE_OPTIONS "-isystem;${SLW_LLAMA_PREFIX}/include")
  set_source_files_properties(sample/sample.c TARGET_DIRECTORY slimwire_cli
                              PROPERTIES COMPILE_DEFINITIONS BENCH_WITH_LLAMA)
endif()
