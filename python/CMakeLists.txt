# The wheel is the ordinary installed tree (see pyproject.toml), plus the one library that the core links to.
if(NOT SKBUILD OR NOT JANSSON_LIBRARY MATCHES "\\.so")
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
