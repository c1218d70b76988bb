add_library(codec_reference STATIC reference.c)
target_link_libraries(codec_reference PUBLIC test_support)

slw_add_test(golden_codec SOURCES golden.c LABELS golden CPUS scalar avx2)
slw_add_test(codec_kernels SOURCES kernels.c)
slw_add_test(codec_combine SOURCES combine.c LIBRARIES codec_reference CPUS scalar avx2)
slw_add_test(codec_shape SOURCES shape.c)
