#include "core/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/error.h"
#include "core/util.h"

static slw_status fail_io(const char *verb, const char *path, int error)
{
    return slw_fail(SLW_ERR_IO, "cannot %s %s: %s", verb, path, strerror(error));
}

static slw_status read_all(int fd, const char *path, size_t limit, slw_buffer *text, size_t *size)
{
    struct stat info;
    size_t expected = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
    while (expected <= limit && *size <= limit) {
        SLW_TRY(slw_buffer_reserve(text, slw_max(expected, *size) + 4096, *size));
        ssize_t got = read(fd, (char *)text->data + *size, text->capacity - 1 - *size);
        if (got == 0)
            return SLW_OK;
        if (got > 0)
            *size += (size_t)got;
        else if (errno != EINTR)
            return fail_io("read", path, errno);
    }
    return slw_fail(SLW_ERR_FORMAT, "%s is larger than the limit of %zu bytes", path, limit);
}

slw_status slw_file_read(const char *path, size_t limit, char **data, size_t *size)
{
    *data = NULL;
    *size = 0;
    SLW_REQUIRE(path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_io("open", path, errno);
    slw_buffer text = {0};
    slw_status status = read_all(fd, path, limit, &text, size);
    close(fd);
    if (status != SLW_OK)
        slw_buffer_free(&text);
    *data = text.data;
    return status;
}

/* Returns 0 or an errno value. */
static int write_and_close(int fd, const char *data, size_t size, bool sync)
{
    int error = 0;
    while (size > 0 && !error) {
        ssize_t put = write(fd, data, size);
        if (put >= 0) {
            data += put;
            size -= (size_t)put;
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    if (!error && sync && fsync(fd) != 0)
        error = errno;
    if (close(fd) != 0 && !error)
        error = errno;
    return error;
}

/* These paths refer to a file that is already open. Replacing it by a rename would leave its other writer
 * writing to the old file. */
static bool names_descriptor(const char *path)
{
    static const char *const prefixes[] = {"/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"};
    for (size_t i = 0; i < SLW_COUNT_OF(prefixes); i++)
        if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

slw_status slw_file_write(const char *path, const void *data, size_t size)
{
    static atomic_uint serial;
    SLW_REQUIRE(path);
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (exists && (!S_ISREG(info.st_mode) || names_descriptor(path))) {
        int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        int error = fd < 0 ? errno : write_and_close(fd, data, size, false);
        return error ? fail_io("write", path, error) : SLW_OK;
    }

    /* Renaming onto a symbolic link would replace the link. */
    char resolved[PATH_MAX], temporary[PATH_MAX + 48];
    const char *target = exists && realpath(path, resolved) ? resolved : path;
    snprintf(temporary, sizeof temporary, "%s.%ld-%u.tmp", target, (long)getpid(), serial++);
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? info.st_mode & 0777 : 0666);
    if (fd < 0)
        return fail_io("write", path, errno);
    /* The umask may have cleared some of the old file's permissions. Not every file system has them. */
    if (exists)
        (void)fchmod(fd, info.st_mode & 0777);
    int error = write_and_close(fd, data, size, true);
    if (!error && rename(temporary, target) != 0)
        error = errno;
    if (!error)
        return SLW_OK;
    unlink(temporary);
    return fail_io("write", path, error);
}
