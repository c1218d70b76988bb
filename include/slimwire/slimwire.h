/** @file Everything that needs neither MPI nor CUDA. */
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
