target_sources(slimwire_cli_common PRIVATE confidences.c)
slw_add_command("schedule" cli_schedule "Choose how many draft tokens to verify" SOURCES schedule.c)
