slw_add_test(golden_sampler SOURCES golden.c LABELS golden CPUS scalar)
