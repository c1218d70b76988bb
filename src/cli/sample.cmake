slw_add_command(sample cli_sample "Draw tokens from logits in a .npy file" SOURCES sample.c)
