slw_add_cuda_test(sample_tokens SOURCES tokens.c twins.c ../../sample/penalised.c ../../sample/random_row.c)
slw_add_cuda_test(sample_cuts SOURCES cuts.c twins.c ../../sample/random_row.c)
slw_add_cuda_test(sample_errors SOURCES errors.c twins.c)
slw_add_cuda_test(sample_runtime SOURCES runtime.c EMULATED_ONLY)
