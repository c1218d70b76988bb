slw_add_test(cli_formats SOURCES formats.c LIBRARIES slimwire_cli_common)
slw_add_script_test(cli_files files.sh)
