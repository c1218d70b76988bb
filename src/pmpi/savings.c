/* The totals are per process. Summing them over the ranks would hang a job in which only some ranks set
 * SLW_LOG. */
#include <math.h>
#include <stdatomic.h>

#include "core/log.h"
#include "pmpi/pmpi.h"

static atomic_ullong calls, compressed, sent_bytes, exact_bytes;
static atomic_bool has_led;

void slw_pmpi_count_call(void)
{
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
}

void slw_pmpi_count_compressed(const slw_comm *comm, size_t count, uint64_t wire_bytes)
{
    size_t ranks = (size_t)slw_comm_ranks(comm), size = count * sizeof(float);
    compressed++;
    sent_bytes += wire_bytes;
    /* The baseline is what a ring all-reduce sends, which is the minimum for an exact one. */
    exact_bytes += 2 * (size - size / ranks);
    if (slw_comm_rank(comm) == 0)
        has_led = true;
}

void slw_pmpi_log_savings(int world_rank)
{
    if (world_rank != 0 && !has_led)
        return;
    double sent = 1e-6 * (double)sent_bytes, exact = 1e-6 * (double)exact_bytes;
    slw_log("rank %d compressed %llu of %llu MPI_Allreduce calls, and sent %.2f MB in place of %.2f MB: "
            "%.2f MB %s",
            world_rank, (unsigned long long)compressed, (unsigned long long)calls, sent, exact,
            fabs(exact - sent), sent <= exact ? "saved" : "more, in fewer rounds");
}
