slw_add_test(core SOURCES core.c)
