# pip's users would otherwise get CMake's advice about its own variables.
if(NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
  set(compilers cc gcc clang)
  if(NOT "$ENV{CC}" STREQUAL "")
    separate_arguments(compilers UNIX_COMMAND "$ENV{CC}")
    list(GET compilers 0 compilers)
  endif()
  find_program(compiler NAMES ${compilers} NO_CACHE)
  if(NOT compiler)
    list(JOIN compilers ", " compilers)
    message(FATAL_ERROR "slimwire needs a C compiler, but found none of: ${compilers}. Install build-essential "
                        "(Debian, Ubuntu), gcc (Fedora) or c-compiler (conda-forge), or name one in CC.")
  endif()
endif()
