slw_add_command(codecs cli_codecs "List the codecs, with their sizes and errors" SOURCES codecs.c)
