target_sources(slimwire_objects PRIVATE
  import.c import_nccl.c import_osu.c link.c placement.c profile.c profile_read.c profile_write.c sim.c
  topology.c typical.c units.c)

if(SLW_HAVE_HWLOC)
  target_sources(slimwire_objects PRIVATE topology_hwloc.c)
  target_link_libraries(slimwire_objects PUBLIC slw_hwloc)
else()
  target_sources(slimwire_objects PRIVATE topology_absent.c)
endif()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/profiles DESTINATION ${CMAKE_INSTALL_DATADIR}/slimwire)
