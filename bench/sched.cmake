slw_add_command("bench sched" bench_sched "Time the schedulers, and compare them with the optimum" SOURCES sched.c)
