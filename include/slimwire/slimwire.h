/** @file
 *  Everything that needs neither MPI nor CUDA.
 *
 *  slimwire compresses tensors before they cross a slow link. A codec (codec.h) turns values into fewer
 *  bytes. A communicator (comm.h) runs collectives through a codec, which it can choose from a profile of the
 *  links (link.h). For inference, a decode worker (decode.h) joins a communicator to a draft scheduler
 *  (sched.h) and a token sampler (sample.h). core.h has the conventions that all of them share. */
#ifndef SLIMWIRE_SLIMWIRE_H
#define SLIMWIRE_SLIMWIRE_H

#include <slimwire/codec.h>
#include <slimwire/comm.h>
#include <slimwire/core.h>
#include <slimwire/decode.h>
#include <slimwire/explain.h>
#include <slimwire/link.h>
#include <slimwire/packed.h>
#include <slimwire/sample.h>
#include <slimwire/sched.h>
#include <slimwire/topology.h>

#endif
