/** @file Everything that needs neither MPI nor CUDA. */
#ifndef SLIMWIRE_SLIMWIRE_H
#define SLIMWIRE_SLIMWIRE_H

#include <slimwire/comm.h>
#include <slimwire/core.h>

#endif
