/* More values than an int can count. Only the ends of the tensor are memory of their own. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <slimwire/mpi.h>

#include "core/half.h"
#include "support/ranks.h"

#define COUNT (((size_t)1 << 31) + 5)
#define TILE ((size_t)8 << 20)

/* The middle is one tile of zeros, mapped over and over. */
static uint16_t *map_tensor(void)
{
    char *base =
        mmap(NULL, 2 * COUNT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    FILE *file = tmpfile();
    rank_assert(base != MAP_FAILED && file && ftruncate(fileno(file), TILE) == 0);
    for (size_t at = TILE; at + 2 * TILE < 2 * COUNT; at += TILE)
        rank_assert(mmap(base + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fileno(file), 0) !=
                    MAP_FAILED);
    fclose(file);
    return (uint16_t *)base;
}

int main(int argc, char **argv)
{
    slw_comm *comm;
    MPI_Init(&argc, &argv);
    rank_ok(slw_comm_from_mpi(MPI_COMM_WORLD, NULL, &comm));
    uint16_t *x = map_tensor();
    x[4] = slw_float_to_bf16(1);
    x[COUNT - 1] = slw_float_to_bf16(slw_comm_rank(comm) == 0 ? 3 : 5);
    rank_ok(slw_allreduce(x, x, COUNT, SLW_BFLOAT16, SLW_SUM, comm,
                          SLW_CALL(.codec = "int8", .algorithm = "twoshot")));
    rank_assert(slw_bf16_to_float(x[4]) == 2 && slw_bf16_to_float(x[COUNT - 1]) == 8 && x[COUNT - 2] == 0);

    x[COUNT - 1] = (uint16_t)(100 + slw_comm_rank(comm));
    rank_ok(slw_broadcast(x, x, 2 * COUNT, SLW_UINT8, 1, comm, NULL));
    rank_assert(x[COUNT - 1] == 101);
    slw_comm_destroy(comm);
    return MPI_Finalize();
}
