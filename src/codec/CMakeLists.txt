target_sources(slimwire_objects PRIVATE
  cast.c combine.c envelope.c exact.c feedback.c frame_decode.c frame_encode.c frame_format.c layout.c
  ops.c plain.c rotated.c scaled.c scratch.c sparse.c stream.c sum.c text.c topk.c traits.c
  kernels/crc32c.c kernels/kernels.c kernels/scalar.c)

# Compiles the vector kernels for one instruction set.
function(slw_add_vector_kernels name flags)
  string(TOUPPER ${name} upper)
  add_library(codec_${name} OBJECT kernels/blocks.c kernels/loops.c kernels/rotation.c ${ARGN})
  target_include_directories(codec_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(codec_${name} PRIVATE ${flags} -DSLW_VECTOR_${upper})
  foreach(library slimwire slimwire_internal)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:codec_${name}>)
  endforeach()
endfunction()

if(SLW_X86)
  slw_add_vector_kernels(avx2 "${SLW_AVX2_FLAGS}" kernels/crc32c_x86.c)
  slw_add_vector_kernels(avx512 "${SLW_AVX512_FLAGS}" kernels/crc32c_avx512.c)
  set_source_files_properties(kernels/crc32c_avx512.c PROPERTIES COMPILE_OPTIONS -mvpclmulqdq)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  slw_add_vector_kernels(neon -march=armv8-a+crc kernels/crc32c_arm.c)
endif()
