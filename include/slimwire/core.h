/** @file
 *  Status codes, error text, data types, and the options of a call.
 *
 *  Every header follows these conventions:
 *
 *  - A function that can fail returns an slw_status, and slw_last_error() then gives the cause as a sentence.
 *    One that returns no status needs a valid handle.
 *  - A function that makes a handle leaves it NULL on failure, and one that destroys a handle takes NULL.
 *  - A struct that begins with `struct_size` may grow in later releases without breaking compiled programs.
 *    Pass options through the struct's macro, as in `SLW_CALL(.codec = "auto")`; C++ needs the fields in
 *    their declared order. Start a struct that the library fills in as its `_INIT` macro.
 *  - A callback gets its `context` first. A flag is an int, and is set if it is not 0. */
#ifndef SLIMWIRE_CORE_H
#define SLIMWIRE_CORE_H

#include <stddef.h>
#include <stdint.h>

#define SLW_VERSION_MAJOR 0
#define SLW_VERSION_MINOR 2
#define SLW_VERSION_PATCH 0

#define SLW_API __attribute__((visibility("default")))

/* SLW_OPTIONS(type, .field = value, ...) points to a struct that lives until the end of the statement. */
#ifdef __cplusplus
#define SLW_BEGIN_DECLS extern "C" {
#define SLW_END_DECLS }
#define SLW_ZERO = {}
extern "C++" template <typename T> inline const T *slw_address_of(const T &value)
{
    return &value;
}
#define SLW_OPTIONS(type, ...) slw_address_of(type{.struct_size = sizeof(type), __VA_ARGS__})
#else
#define SLW_BEGIN_DECLS
#define SLW_END_DECLS
#define SLW_ZERO
#define SLW_OPTIONS(type, ...) (&(const type){.struct_size = sizeof(type), __VA_ARGS__})
#endif

SLW_BEGIN_DECLS

typedef enum slw_status {
    SLW_OK = 0,
    SLW_ERR_ARG = 1,        /**< An argument or setting is wrong. Unless the call says so, it did nothing. */
    SLW_ERR_FORMAT = 2,     /**< Stored or received bytes are damaged, malformed or too large. */
    SLW_ERR_MISMATCH = 3,   /**< Ranks disagree about a call. */
    SLW_ERR_TIMEOUT = 4,    /**< A peer made no progress. */
    SLW_ERR_MEMORY = 5,     /**< An allocation failed. */
    SLW_ERR_IO = 6,         /**< A file could not be read or written. */
    SLW_ERR_TRANSPORT = 7,  /**< MPI, NCCL or a custom transport failed. */
    SLW_ERR_DEVICE = 8,     /**< CUDA failed. */
    SLW_ERR_UNSUPPORTED = 9 /**< This build or machine lacks what the call needs. */
} slw_status;

/** The values are stored in frames, and never change. */
typedef enum slw_dtype {
    SLW_FLOAT32 = 0,
    SLW_FLOAT16 = 1,
    SLW_BFLOAT16 = 2,
    SLW_FLOAT64 = 3,
    SLW_INT32 = 4,
    SLW_INT64 = 5,
    SLW_UINT8 = 6
} slw_dtype;

/** On integers, sums wrap and SLW_AVG rounds toward zero. SLW_MAX and SLW_MIN pass NaN on. */
typedef enum slw_op { SLW_SUM = 0, SLW_AVG = 1, SLW_MAX = 2, SLW_MIN = 3 } slw_op;

/** This thread's last failure, as a sentence. Valid until the thread's next call into the library.
 *  After a call that succeeded, it means nothing. */
SLW_API const char *slw_last_error(void);

/** Sets the text of slw_last_error(), for callbacks that report a failure. @return `status`. */
SLW_API slw_status slw_set_error(slw_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/** "SLW_ERR_ARG" and so on. */
SLW_API const char *slw_status_name(slw_status status);

/** The loaded library's version, as "major.minor.patch". */
SLW_API const char *slw_version(void);

/** The instruction set in use: the best that this CPU has, capped by `SLW_CPU`. */
SLW_API const char *slw_cpu_name(void);

/** Bytes in one value, or 0 if `dtype` is not a type. */
SLW_API size_t slw_dtype_size(slw_dtype dtype);

/** "float32" and so on, or "unknown". */
SLW_API const char *slw_dtype_name(slw_dtype dtype);

/** The reverse of slw_dtype_name(), in any letter case. Also takes "fp32", "bf16", "half" and the like. */
SLW_API slw_status slw_dtype_parse(const char *name, slw_dtype *dtype);

/** "sum", "avg", "max", "min" or "unknown". */
SLW_API const char *slw_op_name(slw_op op);

/** The reverse of slw_op_name(), in any letter case. */
SLW_API slw_status slw_op_parse(const char *name, slw_op *op);

typedef struct slw_feedback slw_feedback;
typedef struct slw_request slw_request;

/** What a call did. Start it as SLW_REPORT_INIT. */
typedef struct slw_report {
    size_t struct_size;
    char codec[96] SLW_ZERO;           /**< The codec used, in its canonical spelling. */
    char algorithm[16] SLW_ZERO;       /**< Empty for slw_encode(). */
    uint64_t wire_bytes SLW_ZERO;      /**< Payload bytes that this rank sent; for slw_encode(), the frame. */
    size_t chunk_bytes SLW_ZERO;       /**< The size of message that the call was cut into. */
    double predicted_seconds SLW_ZERO; /**< The link model's price for the call. */
    /** The L2 norm of the error that the call's encodings are expected to make, over that of the result.
     *  Where a sum's terms cancel, it is over the root of the sum of their squared norms instead. */
    double expected_error SLW_ZERO;
} slw_report;

#define SLW_REPORT_INIT {.struct_size = sizeof(slw_report)}

/** How one call is carried out. NULL, like one with only `struct_size` set, means exact and blocking. */
typedef struct slw_call {
    size_t struct_size;
    const char *codec SLW_ZERO; /**< A codec, a list "a/b/c", "auto" or "auto:error=E". NULL means "none". */
    const char *algorithm SLW_ZERO;   /**< NULL or "auto" lets the link model choose. */
    slw_feedback *feedback SLW_ZERO;  /**< Holds as many values as the call's input. */
    void *stream SLW_ZERO;            /**< The cudaStream_t, for device buffers. */
    slw_request **request SLW_ZERO;   /**< If set, the call returns at once; see slw_request_wait(). */
    slw_report *report SLW_ZERO;      /**< Filled in by the time that the call is complete. */
    const char *intra_codec SLW_ZERO; /**< For sums within a node under "hierarchical". NULL means "none". */
    /** If not 0, the values are activations: tokens of this many values each. No block then spans two tokens,
     *  and "auto" ends in "rot8". Only a communicator's calls use it. */
    size_t token_width SLW_ZERO;
    /** For values that are sent as their bytes, in SLW_UINT8: any name for their real type, such as "bool".
     *  Ranks must agree on it, as on the slw_dtype. Only a communicator's calls use it. */
    const char *element_type SLW_ZERO;
    /** For the `send` of slw_reduce_scatter() and the `recv` of slw_allgather(): the values from the start of
     * one rank's part to the start of the next. 0 means the count, so that there are no gaps. What lies in
     * the gaps is neither read nor written, so the calls of a group can interleave their parts in one buffer.
     * A residual has no gaps. Ranks need not agree on it. Other calls on a communicator refuse it. */
    size_t part_stride SLW_ZERO;
} slw_call;

#define SLW_CALL(...) SLW_OPTIONS(slw_call, __VA_ARGS__)

SLW_END_DECLS

#endif
