install(PROGRAMS netlab slimwire-run TYPE BIN)
install(FILES job.sbatch hostfile.example DESTINATION ${CMAKE_INSTALL_DATADIR}/slimwire/launch)
