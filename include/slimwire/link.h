/** @file Links and link profiles. */
#ifndef SLIMWIRE_LINK_H
#define SLIMWIRE_LINK_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

typedef enum slw_link_class {
    SLW_LINK_HOST_DEVICE = 0,
    SLW_LINK_DEVICE_DEVICE = 1,
    SLW_LINK_INTRA_NODE = 2,
    SLW_LINK_INTER_NODE = 3
} slw_link_class;

enum { SLW_LINK_CLASS_COUNT = 4 };

/** A transfer takes latency + bytes / (bandwidth * rate). Each direction has the whole bandwidth. */
typedef struct slw_link {
    size_t struct_size;
    double latency SLW_ZERO;       /**< Seconds. */
    double bandwidth SLW_ZERO;     /**< Bytes a second. Between nodes, a node's ranks share it. */
    double rate SLW_ZERO;          /**< The usable fraction, in (0, 1]. */
    double overhead SLW_ZERO;      /**< Seconds of CPU time to send one message and receive another. */
    double cpu_bandwidth SLW_ZERO; /**< Bytes that one CPU second both sends and receives. 0 means no cost. */
} slw_link;

/** "host_device", "device_device", "intra_node", "inter_node" or "unknown". */
SLW_API const char *slw_link_class_name(slw_link_class link_class);

/** The reverse of slw_link_class_name(), in any letter case, with '-' or '_'. */
SLW_API slw_status slw_link_class_parse(const char *name, slw_link_class *link_class);

/** The time from sending `bytes` over an idle link until they have arrived.
 *  @return SLW_ERR_ARG if `bytes` is 0, or a field of `link` is out of range, infinite or NaN. */
SLW_API slw_status slw_link_transfer_time(const slw_link *link, uint64_t bytes, double *seconds);

/** The links and codec speeds of one cluster. Calls that take it as const may run at the same time. */
typedef struct slw_profile slw_profile;

typedef enum slw_processor_kind { SLW_PROCESSOR_CPU = 0, SLW_PROCESSOR_GPU = 1 } slw_processor_kind;

/** float32 values a second, on one core or one GPU. 0 stands for a typical speed. */
typedef struct slw_speed {
    size_t struct_size;
    double encode SLW_ZERO;
    double decode SLW_ZERO;
    double accumulate SLW_ZERO; /**< Decoding and adding each further term of a sum. */
} slw_speed;

/** The most text that a profile or a benchmark's output may hold. */
enum { SLW_PROFILE_MAX_BYTES = 1 << 22 };

/** Makes a profile that describes nothing. Like the other constructors, it leaves NULL if it fails. */
SLW_API slw_status slw_profile_create(slw_profile **profile);
SLW_API slw_status slw_profile_copy(const slw_profile *profile, slw_profile **copy);

/** Takes NULL. */
SLW_API void slw_profile_destroy(slw_profile *profile);

/** Reads the JSON of docs/profiles.md. `text` needs no zero byte at its end.
 *  @return SLW_ERR_FORMAT, naming the field, if it is malformed, too large or describes no link. */
SLW_API slw_status slw_profile_parse(const char *text, size_t size, slw_profile **profile);
SLW_API slw_status slw_profile_load(const char *path, slw_profile **profile);

/** Writes JSON, and a zero byte, from which slw_profile_parse() gets exactly the same numbers.
 *
 *  `*length` gets its length without the zero byte. With `text` NULL, that is all.
 *  @return SLW_ERR_ARG if the profile describes no link, or `capacity` is not more than `*length`. */
SLW_API slw_status slw_profile_format(const slw_profile *profile, char *text, size_t capacity,
                                      size_t *length);

/** The same, to a file that is replaced whole or not at all. */
SLW_API slw_status slw_profile_save(const slw_profile *profile, const char *path);

/** The profile's name, and where its figures come from. Empty if unset; valid as long as the profile. */
SLW_API const char *slw_profile_name(const slw_profile *profile);
SLW_API const char *slw_profile_source(const slw_profile *profile);

/** Takes UTF-8 of at most 63 and 255 bytes. NULL leaves that text as it is. */
SLW_API slw_status slw_profile_describe(slw_profile *profile, const char *name, const char *source);

/** Non-zero if the profile describes this class of link. */
SLW_API int slw_profile_has_link(const slw_profile *profile, slw_link_class link_class);

/** Gives the link that prices are made with: the profile's, or else a typical one.
 *  Set `link->struct_size` first. */
SLW_API slw_status slw_profile_get_link(const slw_profile *profile, slw_link_class link_class,
                                        slw_link *link);

/** Copies `link`, after checking it as slw_link_transfer_time() does. NULL removes the class. */
SLW_API slw_status slw_profile_set_link(slw_profile *profile, slw_link_class link_class,
                                        const slw_link *link);

/** Gives the speed that prices are made with: the profile's, or else a typical one. `codec` is a name without
 *  keys, such as "int8"; "topk_int8" and its like fall back to "topk". Set `speed->struct_size` first. */
SLW_API slw_status slw_profile_get_speed(const slw_profile *profile, slw_processor_kind kind,
                                         const char *codec, slw_speed *speed);
SLW_API slw_status slw_profile_set_speed(slw_profile *profile, slw_processor_kind kind, const char *codec,
                                         const slw_speed *speed);

/** The fixed cost of one encode or decode, which starts at a typical value. */
SLW_API slw_status slw_profile_get_launch(const slw_profile *profile, slw_processor_kind kind,
                                          double *seconds);
SLW_API slw_status slw_profile_set_launch(slw_profile *profile, slw_processor_kind kind, double seconds);

SLW_END_DECLS

#endif
