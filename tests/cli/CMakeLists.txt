slw_add_test(cli_formats SOURCES formats.c LIBRARIES slimwire_cli_common)
slw_add_test(packed SOURCES packed.c)
slw_add_script_test(cli_files files.sh)

if(TARGET slimwire_cli_mpi)
  slw_add_script_test(cli_bench bench.sh)
  slw_add_test(cli_bench_check RANKS 2 LIBRARIES slimwire_cli_common slimwire_mpi_internal
               SOURCES bench_check.c ${PROJECT_SOURCE_DIR}/bench/collective/check.c
                       ${PROJECT_SOURCE_DIR}/bench/collective/collectives.c
                       ${PROJECT_SOURCE_DIR}/bench/collective/together.c)
endif()
if(TARGET train_mlp)
  slw_add_script_test(cli_train train.sh)
endif()
