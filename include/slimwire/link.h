/** @file
 *  Links, link profiles, and channels on simulated time.
 *
 *  A link is a latency and a bandwidth. A profile holds one link for each class of hop in a cluster, and the
 *  speed of each codec there. Communicators price every transfer by a profile, which is measured, imported
 *  from other benchmarks or written by hand (docs/profiles.md). A simulation, slw_sim, plays out transfers of
 *  your own over a profile's links. */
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

/** A transfer takes latency + bytes / (bandwidth * rate). Each direction has the whole bandwidth.
 *  Start it as SLW_LINK_INIT. */
typedef struct slw_link {
    size_t struct_size;
    double latency SLW_ZERO;       /**< Seconds. */
    double bandwidth SLW_ZERO;     /**< Bytes a second. Between nodes, a node's ranks share it. */
    double rate SLW_ZERO;          /**< The usable fraction, in (0, 1]. */
    double overhead SLW_ZERO;      /**< Seconds of CPU time to send one message and receive another. */
    double cpu_bandwidth SLW_ZERO; /**< Bytes that one CPU second both sends and receives. 0 means no cost. */
    uint64_t short_bytes SLW_ZERO; /**< The longest message that pays no `long_delay`, such as one packet. */
    double long_delay SLW_ZERO;    /**< Seconds added to the price of a collective's longer messages. */
} slw_link;

#define SLW_LINK_INIT {.struct_size = sizeof(slw_link), .rate = 1}

/** "host_device", "device_device", "intra_node", "inter_node" or "unknown". */
SLW_API const char *slw_link_class_name(slw_link_class link_class);

/** The reverse of slw_link_class_name(), in any letter case, with '-' or '_'. */
SLW_API slw_status slw_link_class_parse(const char *name, slw_link_class *link_class);

/** The time from sending `bytes` over an idle link until they have arrived.
 *  @return SLW_ERR_ARG if `bytes` is 0 or above INT64_MAX, or a field of `link` is out of range. */
SLW_API slw_status slw_link_transfer_time(const slw_link *link, uint64_t bytes, double *seconds);

/** The links and codec speeds of one cluster. Calls that take it as const may run at the same time. */
typedef struct slw_profile slw_profile;

typedef enum slw_processor_kind { SLW_PROCESSOR_CPU = 0, SLW_PROCESSOR_GPU = 1 } slw_processor_kind;

/** float32 values a second, on one core or one GPU. 0 stands for a typical speed.
 *  Start it as SLW_SPEED_INIT. */
typedef struct slw_speed {
    size_t struct_size;
    double encode SLW_ZERO;
    double decode SLW_ZERO;
    double accumulate SLW_ZERO; /**< Decoding and adding each further term of a sum. */
} slw_speed;

#define SLW_SPEED_INIT {.struct_size = sizeof(slw_speed)}

/** The most text that a profile or a benchmark's output may hold. */
enum { SLW_PROFILE_MAX_BYTES = 1 << 22 };

/** Makes a profile that describes nothing. */
SLW_API slw_status slw_profile_create(slw_profile **profile);
SLW_API slw_status slw_profile_copy(const slw_profile *profile, slw_profile **copy);
SLW_API void slw_profile_destroy(slw_profile *profile);

/** Reads the JSON of docs/profiles.md. `text` needs no zero byte at its end.
 *  @return SLW_ERR_FORMAT, naming the field, if it is malformed, too large or describes no link. */
SLW_API slw_status slw_profile_parse(const char *text, size_t size, slw_profile **profile);

/** Reads the file `path`. If there is none, `path` may name a built-in profile, such as "pcie-25gbe". */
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
SLW_API slw_status slw_profile_set_description(slw_profile *profile, const char *name, const char *source);

/** Non-zero if the profile describes this class of link. */
SLW_API int slw_profile_has_link(const slw_profile *profile, slw_link_class link_class);

/** Gives the link that prices are made with: the profile's, or else a typical one. */
SLW_API slw_status slw_profile_get_link(const slw_profile *profile, slw_link_class link_class,
                                        slw_link *link);

/** Copies `link`, after checking it as slw_link_transfer_time() does. NULL removes the class. */
SLW_API slw_status slw_profile_set_link(slw_profile *profile, slw_link_class link_class,
                                        const slw_link *link);

/** Gives the speed that prices are made with: the profile's, or else a typical one. `codec` is a name without
 *  keys, such as "int8"; "topk_int8" and its like fall back to "topk". */
SLW_API slw_status slw_profile_get_speed(const slw_profile *profile, slw_processor_kind kind,
                                         const char *codec, slw_speed *speed);
SLW_API slw_status slw_profile_set_speed(slw_profile *profile, slw_processor_kind kind, const char *codec,
                                         const slw_speed *speed);

/** The fixed time of one encode or decode, whatever its size. It starts at a typical value. */
SLW_API slw_status slw_profile_get_launch(const slw_profile *profile, slw_processor_kind kind,
                                          double *seconds);
SLW_API slw_status slw_profile_set_launch(slw_profile *profile, slw_processor_kind kind, double seconds);

/** Sets links from the saved output of nccl-tests or the OSU benchmarks. `text` may hold several runs.
 *
 *  `link_class` names the class that was measured. It may be NULL for nccl-tests, whose output shows it;
 *  where hosts that share a name hide it, that gives SLW_ERR_ARG.
 *  Figures that the runs lack stay as they are. On failure, so does the whole profile.
 *  @return SLW_ERR_FORMAT if no run is usable, one is malformed, or a link is left without a bandwidth. */
SLW_API slw_status slw_profile_import(slw_profile *profile, const char *text, size_t size,
                                      const char *link_class);

/** The same, from the runs in `count` files, whose order does not matter. */
SLW_API slw_status slw_profile_import_files(slw_profile *profile, const char *const *paths, size_t count,
                                            const char *link_class);

/** A simulated clock, which starts at 0, and one channel for each class of link.
 *
 *  A channel carries one transfer at a time, in the order of the calls:
 *  finish = max(now, the previous finish) + slw_link_transfer_time().
 *  Events at the same time run in the order in which they were scheduled.
 *
 *  Time passes only while the simulation's owner waits, in slw_sim_send(), slw_sim_sleep() or slw_sim_run().
 *  If a callback or sender fails meanwhile, the simulation goes on, and the owner's call gives the first such
 *  failure once its own wait is over.
 *
 *  ```c
 *  slw_sim_create(NULL, &sim);
 *  slw_sim_send_async(sim, SLW_LINK_HOST_DEVICE, 5000000, arrived, batch); // Calls back at 0.001 s.
 *  slw_sim_send(sim, SLW_LINK_HOST_DEVICE, 5000000);                       // Returns at 0.002 s.
 *  ``` */
typedef struct slw_sim slw_sim;

/** A callback or a sender. To fail, it returns slw_set_error(...). */
typedef slw_status (*slw_sim_function)(void *context, slw_sim *sim);

/** Copies the profile's links, as slw_profile_get_link() gives them. With NULL, host to device is 10 GB/s
 *  and device to device 4 GB/s, both at a rate of 0.5 and with no latency, and the others are typical. */
SLW_API slw_status slw_sim_create(const slw_profile *profile, slw_sim **sim);

/** For the owner alone. Pending callbacks are dropped. A waiting sender's call fails, and the sender must
 *  then return. */
SLW_API void slw_sim_destroy(slw_sim *sim);

/** The simulated time in seconds. */
SLW_API double slw_sim_now(const slw_sim *sim);

/** Queues a transfer and returns at once. `callback`, which may be NULL, runs at the finish. */
SLW_API slw_status slw_sim_send_async(slw_sim *sim, slw_link_class link_class, uint64_t bytes,
                                      slw_sim_function callback, void *context);

/** Queues a transfer and returns at its finish.
 *  @return SLW_ERR_ARG, with nothing queued, in a callback: only the owner and senders can wait. */
SLW_API slw_status slw_sim_send(slw_sim *sim, slw_link_class link_class, uint64_t bytes);

/** Returns after `seconds` of simulated time. Not for callbacks. */
SLW_API slw_status slw_sim_sleep(slw_sim *sim, double seconds);

/** Schedules a sender to start now. It waits apart from the owner and other senders, on a thread of its own,
 *  but only one of them runs at a time, so they need no locks and every run is the same. */
SLW_API slw_status slw_sim_spawn(slw_sim *sim, slw_sim_function function, void *context);

/** For the owner alone. Returns when every transfer has finished and every sender has returned. */
SLW_API slw_status slw_sim_run(slw_sim *sim);

SLW_END_DECLS

#endif
