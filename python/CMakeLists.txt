# The wheel is the ordinary installed tree (see pyproject.toml), and what is added here.
add_library(slimwire_python SHARED callbacks.c shards.c)
target_link_libraries(slimwire_python PRIVATE slimwire)
set_target_properties(slimwire_python PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN)
if(NOT SKBUILD)
  set_target_properties(slimwire_python PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()
install(TARGETS slimwire_python)

# The wheel must load where there is no hwloc, so only a second copy of the command links to it.
if(NOT SLW_HAVE_HWLOC)
  slw_find(hwloc hwloc.h)
  if(SLW_HAVE_HWLOC)
    slw_add_program(slimwire_cli_hwloc slimwire-hwloc)
    target_sources(slimwire_cli_hwloc PRIVATE $<TARGET_PROPERTY:slimwire_cli,SOURCES> ../src/link/topology_hwloc.c)
    target_link_libraries(slimwire_cli_hwloc PRIVATE $<TARGET_PROPERTY:slimwire_cli,LINK_LIBRARIES> slw_hwloc)
  endif()
endif()

if(NOT JANSSON_LIBRARY MATCHES "\\.so")
  return()
endif()
file(REAL_PATH ${JANSSON_LIBRARY} jansson)
get_filename_component(soname ${jansson} NAME)
string(REGEX REPLACE "(\\.so\\.[0-9]+).*" "\\1" soname ${soname})
install(FILES ${jansson} DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME ${soname})

find_file(JANSSON_LICENSE NAMES copyright LICENSE NO_DEFAULT_PATH
          PATHS ${JANSSON_INCLUDE_DIR}/../share PATH_SUFFIXES doc/libjansson-dev licenses/jansson)
if(JANSSON_LICENSE)
  install(FILES ${JANSSON_LICENSE} DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.jansson)
endif()
