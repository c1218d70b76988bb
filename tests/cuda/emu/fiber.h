/* Stacks that take turns on one thread. */
#ifndef TESTS_CUDA_EMU_FIBER_H
#define TESTS_CUDA_EMU_FIBER_H

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

#pragma GCC visibility push(hidden)
namespace emu
{

/* One that was never started stands for the thread's own stack. */
class Fiber
{
  public:
    /* `entry` runs at the first switch to this fiber, and never returns. */
    void start(void (*entry)());
    bool started() const
    {
        return entry_ != nullptr;
    }

    /* Leaves this fiber, which is running, until another switches back to it. */
    void switch_to(Fiber &next);

  private:
    static void enter();

    void (*entry_)() = nullptr;
    const void *stack_ = nullptr;
    size_t stack_size_ = 0;
#ifdef __x86_64__
    void *context_ = nullptr;
#else
    ucontext_t context_;
#endif
};

} // namespace emu
#pragma GCC visibility pop

#endif
