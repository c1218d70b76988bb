/* on_cpu NAME PROGRAM [ARGUMENT]...: runs a test with that instruction set. SLW_CPU is only a cap, so on a
 * CPU that lacks the set, the test would pass on another. This skips it instead. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slimwire/core.h>

int main(int argc, char **argv)
{
    if (argc < 3 || setenv("SLW_CPU", argv[1], 1) != 0)
        return 2;
    if (strcmp(slw_cpu_name(), argv[1]) != 0) {
        fprintf(stderr, "Skipped: this CPU lacks %s.\n", argv[1]);
        return 77;
    }
    execv(argv[2], argv + 2);
    perror(argv[2]);
    return 2;
}
