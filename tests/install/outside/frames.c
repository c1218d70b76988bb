/* A user's program without MPI. It is both C and C++. */
#include <stdio.h>

#include <slimwire/codec.h>

int main(void)
{
    float values[] = {1, -127, 64}, decoded[3];
    char frame[64];
    size_t size;
    if (slw_encode(values, 3, SLW_FLOAT32, frame, sizeof frame, &size, SLW_CALL(.codec = "int8")) != SLW_OK ||
        slw_decode(frame, size, decoded, 3, SLW_FLOAT32) != SLW_OK) {
        fprintf(stderr, "%s\n", slw_last_error());
        return 1;
    }
    return !(decoded[0] == 1 && decoded[1] == -127 && decoded[2] == 64);
}
