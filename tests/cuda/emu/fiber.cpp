#include "cuda/emu/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include "cuda/emu/runtime.h"

#ifdef __x86_64__
/* swapcontext() makes a system call for the signal mask, which costs more than the rest of a shuffle. */
extern "C" void emu_switch_stack(void **save, void *resume);
asm(R"(
    .pushsection .text
    .type emu_switch_stack, @function
emu_switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size emu_switch_stack, . - emu_switch_stack
    .popsection
)");
#endif

namespace emu
{

namespace
{

/* A kernel's parameters alone may take 32 KB, and are copied more than once. */
constexpr size_t STACK_SIZE = 256 << 10, GUARD_SIZE = 64 << 10;

Fiber *leaving, *entering;

} // namespace

void Fiber::start(void (*entry)())
{
    void *map = mmap(nullptr, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (map == MAP_FAILED || mprotect(map, GUARD_SIZE, PROT_NONE) != 0)
        breach("no memory for the stack of a thread");
    char *stack = static_cast<char *>(map) + GUARD_SIZE;

    /* Staggered, or the tops of all stacks would compete for the same cache sets. */
    static size_t made;
    entry_ = entry;
    stack_ = stack;
    stack_size_ = STACK_SIZE - made++ % 64 * 320;
#ifdef __x86_64__
    auto top = reinterpret_cast<void **>(stack + stack_size_);
    top[-2] = reinterpret_cast<void *>(enter);
    context_ = top - 8; // NOLINT(bugprone-multi-level-implicit-pointer-conversion)
#else
    getcontext(&context_);
    context_.uc_stack = {stack, 0, stack_size_};
    makecontext(&context_, enter, 0);
#endif
}

void Fiber::enter()
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, &leaving->stack_, &leaving->stack_size_);
#endif
    entering->entry_();
}

void Fiber::switch_to(Fiber &next)
{
    if (&next == this)
        return;
    leaving = this;
    entering = &next;
#ifdef __SANITIZE_ADDRESS__
    void *fake_stack;
    __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_size_);
#endif
#ifdef __x86_64__
    emu_switch_stack(&context_, next.context_);
#else
    swapcontext(&context_, &next.context_);
#endif
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack_, &leaving->stack_size_);
#endif
}

} // namespace emu
