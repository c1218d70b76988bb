/* The shared library that nvcc built, on the real runtime with no GPU in sight. */
#include <stdio.h>
#include <string.h>

#include <slimwire/cuda.h>

static int expect(slw_status got, slw_status want, const char *words)
{
    printf("%s: %s\n", slw_status_name(got), slw_last_error());
    return got == want && strstr(slw_last_error(), words);
}

int main(void)
{
    slw_unique_id id;
    float value = 1;
    char frame[128];
    size_t size;
    int passed = expect(slw_unique_id_create(&id), SLW_ERR_UNSUPPORTED, "there is no ");
    /* These errors come from libslimwire, through its private table. */
    passed &=
        expect(slw_cuda_encode(&value, 1, SLW_FLOAT32, frame, sizeof frame, &size, SLW_CALL(.codec = "int3")),
               SLW_ERR_ARG, "int3");
    passed &= expect(slw_comm_attach_cuda(NULL, NULL), SLW_ERR_ARG, "comm is NULL");
    return !passed;
}
