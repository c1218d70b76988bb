/* Results are defined in IEEE's default mode, but a caller may flush subnormals or round another way. */
#ifndef SLW_CORE_FLOAT_MODE_H
#define SLW_CORE_FLOAT_MODE_H

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct slw_float_mode {
    bool is_saved;
    fenv_t callers;
} slw_float_mode;

/* Reads the control register directly, since fegetenv() takes as long as a whole small library call. */
static inline bool slw_float_mode_is_default(void)
{
#if defined(__x86_64__)
    enum { RAISED_FLAGS = 0x3f, NO_TRAPS = 0x1f80 };
    return (__builtin_ia32_stmxcsr() | RAISED_FLAGS) == (NO_TRAPS | RAISED_FLAGS);
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
}

static inline void slw_float_mode_enter(slw_float_mode *mode)
{
    mode->is_saved = !slw_float_mode_is_default() && fegetenv(&mode->callers) == 0;
    if (mode->is_saved)
        fesetenv(FE_DFL_ENV);
}

static inline void slw_float_mode_leave(const slw_float_mode *mode)
{
    if (mode->is_saved)
        fesetenv(&mode->callers);
}

/* Switches to the default floating-point mode until the end of the enclosing block. The compiler may move
 * arithmetic out of the block unless its operands and results are in memory. */
#define SLW_DEFAULT_FLOAT_MODE()                                                                             \
    __attribute__((cleanup(slw_float_mode_leave))) slw_float_mode float_mode;                                \
    slw_float_mode_enter(&float_mode)

#endif
