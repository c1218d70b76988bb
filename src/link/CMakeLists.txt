target_sources(slimwire_objects PRIVATE
  import.c import_lines.c import_nccl.c import_osu.c link.c placement.c profile.c profile_read.c
  profile_write.c sim.c topology.c typical.c units.c)

if(SLW_HAVE_HWLOC)
  target_sources(slimwire_objects PRIVATE topology_hwloc.c)
  target_link_libraries(slimwire_objects PUBLIC slw_hwloc)
else()
  target_sources(slimwire_objects PRIVATE topology_absent.c)
endif()

set(rows "")
foreach(name nvlink-infiniband pcie-25gbe wan-100mbit)
  set(path ${PROJECT_SOURCE_DIR}/profiles/${name}.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} json HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" json ${json})
  string(APPEND rows "    {\"${name}\", \"${json}\"},\n")
endforeach()
file(CONFIGURE OUTPUT builtin.c CONTENT
     "#include \"link/builtin.h\"\n\nconst slw_builtin_profile slw_builtin_profiles[] = {\n${rows}    {0}};\n")
target_sources(slimwire_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin.c)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/profiles DESTINATION ${CMAKE_INSTALL_DATADIR}/slimwire)
