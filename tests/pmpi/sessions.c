/* A program of MPI 4's sessions. With "with_world" it also calls MPI_Init, and with "again" it starts MPI
 * a second time. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#ifdef MPI_SESSION_NULL

enum { COUNT = 100000 };

/* 1 + 2^-12 is 1 in bfloat16, so a compressed sum is the number of ranks. */
static int count_uncompressed(MPI_Comm comm)
{
    static float values[COUNT];
    int ranks, count = 0;
    MPI_Comm_size(comm, &ranks);
    for (int i = 0; i < COUNT; i++)
        values[i] = 1 + 0x1p-12f;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, comm);
    for (int i = 0; i < COUNT; i++)
        count += values[i] != (float)ranks;
    return count;
}

static MPI_Comm start(MPI_Session *session, const char *tag)
{
    MPI_Group world;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &world);
    MPI_Comm_create_from_group(world, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&world);
    return comm;
}

static void end(MPI_Session *session, MPI_Comm comm)
{
    MPI_Comm_free(&comm);
    MPI_Session_finalize(session);
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    if (strcmp(way, "with_world") == 0)
        MPI_Init(&argc, &argv);
    MPI_Session outer, inner;
    MPI_Comm first = start(&outer, "outer"), second = start(&inner, "inner");
    int wrong = count_uncompressed(first);
    wrong += count_uncompressed(second);
    end(&inner, second);
    wrong += count_uncompressed(first);
    end(&outer, first);

    if (*way) {
        first = start(&outer, "again");
        wrong += count_uncompressed(first);
        end(&outer, first);
    }
    if (strcmp(way, "with_world") == 0)
        MPI_Finalize();
    printf("%d values were not compressed\n", wrong);
    return 0;
}

#else

int main(void)
{
    return 0;
}

#endif
