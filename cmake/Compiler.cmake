set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_XOPEN_SOURCE=700 _DEFAULT_SOURCE SLW_VERSION_TEXT="${PROJECT_VERSION}")

# A fused multiply-add would give other bits than the other back ends.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra;-Wshadow>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wpedantic;-Wvla;-Wstrict-prototypes;-Wmissing-prototypes>")
if(SLW_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()
if(SLW_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${SLW_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${SLW_SANITIZE})
endif()

# Only files of vector kernels get these; the CPU is checked before any of their code runs.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(SLW_X86 ON)
  # The AVX2 CPUs that lack prefetchw ignore it.
  set(SLW_AVX2_FLAGS -mavx2 -mf16c -mbmi -mbmi2 -msse4.2 -mpclmul -mprfchw)
  set(SLW_AVX512_FLAGS ${SLW_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
