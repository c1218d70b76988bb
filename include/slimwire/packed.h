/** @file
 *  Packed files: many named tensors in one piece of memory, each as a frame.
 *
 *  `slimwire encode` writes packed files, and every federated message is one. A packed file is also a valid
 *  safetensors file, whose layout docs/format.md gives. This header reads and writes them, decides which of a
 *  model's tensors must stay exact, and codes the positions of a sparse change. */
#ifndef SLIMWIRE_PACKED_H
#define SLIMWIRE_PACKED_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/** A named tensor. Start it as SLW_TENSOR_INIT. In an array of these, each has the same `struct_size`. */
typedef struct slw_tensor {
    size_t struct_size;
    const char *name SLW_ZERO; /**< UTF-8. */
    const char *type SLW_ZERO; /**< As NumPy and torch name it: "float32", "bool", "float8_e4m3fn". */
    int dims SLW_ZERO;
    const size_t *shape SLW_ZERO;
    /** Its frame; for slw_packed_keep_exact(), its values. The frame of a type that is no slw_dtype holds the
     *  tensor's bytes as SLW_UINT8. */
    const void *data SLW_ZERO;
    size_t size SLW_ZERO; /**< Bytes at `data`. */
} slw_tensor;

#define SLW_TENSOR_INIT {.struct_size = sizeof(slw_tensor)}

/** Packs `count` frames into `data`. If that is NULL, it only sets `*size`.
 *  @param metadata NULL, or a JSON object of strings. */
SLW_API slw_status slw_packed_write(const slw_tensor *tensors, size_t count, const char *metadata, void *data,
                                    size_t capacity, size_t *size);

typedef struct slw_packed slw_packed;

/** Checks a packed file of exactly `size` bytes, every frame included. `data` must outlive the handle.
 *  A small frame can hold a huge tensor, so check its shape before allocating for it. */
SLW_API slw_status slw_packed_open(const void *data, size_t size, slw_packed **packed);

SLW_API void slw_packed_destroy(slw_packed *packed);

SLW_API size_t slw_packed_count(const slw_packed *packed);

/** Tensors keep the order that they were written in. The pointers last as long as the handle. */
SLW_API slw_status slw_packed_get(const slw_packed *packed, size_t index, slw_tensor *result);

/** A JSON object of strings, which may be empty. */
SLW_API const char *slw_packed_metadata(const slw_packed *packed);

/** Sets `exact[i]` for each of a model's tensors that should not pass through `codec`, and clears the others:
 *  those that are not floats or would not shrink, small ones, and statistics. docs/files.md has the rule.
 *  What is small depends on the other tensors, so give them all. */
SLW_API slw_status slw_packed_keep_exact(const slw_tensor *tensors, size_t count, const char *codec,
                                         int *exact);

/** Whether `count` floats lie in the range of `codec`.
 *  @param problem Set to NULL if they do, or else to a constant phrase such as "it overflows the codec". */
SLW_API slw_status slw_packed_check_range(const void *values, size_t count, slw_dtype dtype,
                                          const char *codec, const char **problem);

/** The bytes that `k` of `count` positions take as top-k's indices: about 2 + log2(count / k) bits each.
 *  `k` is from 1 to `count`. */
SLW_API slw_status slw_indices_size(size_t k, size_t count, size_t *size);

/** `indices` must ascend strictly and stay below `count`. `size` is that of slw_indices_size(). */
SLW_API slw_status slw_indices_encode(const size_t *indices, size_t k, size_t count, void *data, size_t size);

/** @return SLW_ERR_FORMAT, with `indices` untouched, unless `data` holds exactly `k` such indices. */
SLW_API slw_status slw_indices_decode(const void *data, size_t size, size_t *indices, size_t k, size_t count);

SLW_END_DECLS

#endif
