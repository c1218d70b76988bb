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

typedef struct slw_profile slw_profile;

SLW_API slw_status slw_profile_load(const char *path, slw_profile **profile);
SLW_API slw_status slw_profile_save(const slw_profile *profile, const char *path);
SLW_API void slw_profile_destroy(slw_profile *profile);

SLW_END_DECLS

#endif
