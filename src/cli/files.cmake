target_sources(slimwire_cli_common PRIVATE compress.c npy.c tensor.c tensor_file.c)

slw_add_command(encode cli_encode "Compress a .npy or .safetensors file" SOURCES encode.c)
slw_add_command(decode cli_decode "Restore a compressed file")
slw_add_command(inspect cli_inspect "Show each codec's size and error on a file's tensors"
                SOURCES inspect.c inspect_table.c model_folder.c)
