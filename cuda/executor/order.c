#include "cuda/executor/order.h"

#include "cuda/executor/machine.h"
#include "cuda/executor/nccl.h"

/* Each GPU has a lock of its own, since a thread may block in CUDA while it holds one, and its peer may be
 * another thread of this process. */
static struct slw_gpu_order {
    pthread_mutex_t lock;
    slw_order *latest[2]; /* The communicator that made the latest call: [0] uncaptured, [1] captured. */
} gpus[SLW_MOST_GPUS];

static void make_locks(void)
{
    for (int device = 0; device < SLW_MOST_GPUS; device++)
        pthread_mutex_init(&gpus[device].lock, NULL);
}

/* With NCCL_LAUNCH_ORDER_IMPLICIT, ordering is left to NCCL, which does it better: a kernel waits only for
 * the previous one to start, not to finish. */
void slw_order_join(slw_order *order, int device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_locks);
    if (device < SLW_MOST_GPUS && !slw_nccl_orders_launches())
        order->gpu = &gpus[device];
}

void slw_order_leave(slw_order *order)
{
    if (!order->gpu)
        return;
    pthread_mutex_lock(&order->gpu->lock);
    for (int is_captured = 0; is_captured <= 1; is_captured++)
        if (order->gpu->latest[is_captured] == order)
            order->gpu->latest[is_captured] = NULL;
    pthread_mutex_unlock(&order->gpu->lock);
}

static slw_status wait_for(const slw_order *order, cudaStream_t stream, unsigned long long capture)
{
    slw_order_mark mark = order->latest[capture != 0];
    return mark.event && mark.capture == capture ? slw_cuda_wait(stream, mark.event) : SLW_OK;
}

slw_status slw_order_wait(slw_order *order, cudaStream_t stream, unsigned long long capture)
{
    SLW_TRY(wait_for(order, stream, capture));
    if (!order->gpu)
        return SLW_OK;
    pthread_mutex_lock(&order->gpu->lock);
    const slw_order *other = order->gpu->latest[capture != 0];
    slw_status status =
        other && other != order && !other->is_abandoned ? wait_for(other, stream, capture) : SLW_OK;
    pthread_mutex_unlock(&order->gpu->lock);
    return status;
}

void slw_order_pass(slw_order *order, slw_order_mark end)
{
    if (!order->gpu) {
        order->latest[end.capture != 0] = end;
        return;
    }
    pthread_mutex_lock(&order->gpu->lock);
    order->latest[end.capture != 0] = end;
    order->gpu->latest[end.capture != 0] = order;
    pthread_mutex_unlock(&order->gpu->lock);
}
