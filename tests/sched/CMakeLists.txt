slw_add_test(golden_cost_table SOURCES golden_cost_table.c golden_table.c)
slw_add_test(golden_scheduler SOURCES golden_scheduler.c golden_table.c)
slw_add_test(cost_table SOURCES cost_table.c)
slw_add_test(scheduler SOURCES scheduler.c)
