slw_add_command("bench codec" bench_codec "Time the codecs on one core, against memcpy"
                SOURCES codec/command.c codec/measure.c)
