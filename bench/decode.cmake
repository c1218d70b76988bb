slw_add_command("bench decode" bench_decode "Time sharded sampling against gathering the logits" MPI SOURCES decode.c)
