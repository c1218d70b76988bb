slw_add_command("import" cli_import "Make a profile from the output of nccl-tests or OSU" SOURCES import.c)
slw_add_command("topology" cli_topology "Show a node's cores, GPUs and NICs" SOURCES topology.c)
slw_add_command("bind" cli_bind "Run one rank on its own cores, GPU and NIC" SOURCES bind.c)
