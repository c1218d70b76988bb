#include "cuda/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/gpu.h"

enum { MOST_RANKS = 8 };

struct gpu_board {
    pthread_barrier_t barrier;
    char note[256];
};

void gpu_barrier(const gpu_rank *self)
{
    pthread_barrier_wait(&self->board->barrier);
}

void gpu_share(const gpu_rank *self, void *data, size_t size)
{
    assert_true(size <= sizeof self->board->note);
    if (self->rank == 0)
        memcpy(self->board->note, data, size);
    gpu_barrier(self);
    memcpy(data, self->board->note, size);
    gpu_barrier(self);
}

/* NCCL lets ranks share a GPU only if it takes them for different hosts. */
static void take_device(const gpu_rank *self)
{
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess)
        return;
    assert_cuda(cudaSetDevice(self->rank % devices));
    if (devices < self->ranks) {
        char host[32];
        snprintf(host, sizeof host, "rank-%d", self->rank);
        setenv("NCCL_HOSTID", host, 1);
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
}

/* A failure has to end the process, where cmocka would go on to the next test. */
static void become_rank(const gpu_rank *self, gpu_rank_body *body, FILE *log)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        signal(signals[i], SIG_DFL);
    dup2(fileno(log), STDERR_FILENO);
    take_device(self);
    body(self);
    exit(0);
}

bool gpu_try_ranks(int ranks, gpu_rank_body *body, const void *context, char *output, size_t capacity)
{
    FILE *log = tmpfile();
    struct gpu_board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!log || board == MAP_FAILED || ranks > MOST_RANKS)
        test_fail("cannot start %d ranks", ranks);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, (unsigned)ranks);

    pid_t children[MOST_RANKS];
    fflush(NULL);
    for (int rank = 0; rank < ranks; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0)
            become_rank(&(gpu_rank){rank, ranks, context, board}, body, log);
    }

    bool passed = true;
    for (int left = ranks, status; left > 0; left--) {
        pid_t ended = wait(&status);
        if (passed && WIFSIGNALED(status))
            dprintf(fileno(log), "A rank ended by signal: %s\n", strsignal(WTERMSIG(status)));
        passed &= status == 0;
        for (int rank = 0; rank < ranks; rank++) {
            children[rank] = children[rank] == ended ? 0 : children[rank];
            if (!passed && children[rank])
                kill(children[rank], SIGKILL);
        }
    }
    ssize_t size = pread(fileno(log), output, capacity - 1, 0);
    output[size > 0 ? size : 0] = '\0';
    fclose(log);
    munmap(board, sizeof *board);
    return passed;
}

void gpu_run_ranks(int ranks, gpu_rank_body *body, const void *context)
{
    char output[8192];
    if (!gpu_try_ranks(ranks, body, context, output, sizeof output))
        test_fail("on %d ranks:\n%s", ranks, output);
}

static void require(const gpu_rank *self)
{
    (void)self;
    gpu_require();
}

void gpu_require_for_ranks(void)
{
    char output[512];
    if (!gpu_try_ranks(1, require, NULL, output, sizeof output)) {
        fputs(output, stderr);
        exit(strstr(output, "Skipped") ? 77 : 1);
    }
}
