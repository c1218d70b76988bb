#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "mlp.h"

enum { MAX_IMAGES = 1000000 };

static uint32_t read_big_endian(gzFile file)
{
    uint8_t bytes[4] = {0};
    gzread(file, bytes, sizeof bytes);
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* An IDX file of bytes is 0x0800 + its dimensions, then each one's length, then the data. */
static uint8_t *read_idx(const char *folder, const char *part, const char *kind, unsigned dims, int *count)
{
    /* Some unpackers turn the last hyphen into a dot. */
    static const char *const endings[][2] = {{"-", ".gz"}, {"-", ""}, {".", ""}};
    char path[4096];
    gzFile file = NULL;
    for (int i = 0; i < 3 && !file; i++) {
        snprintf(path, sizeof path, "%s/%s-%s%sidx%u-ubyte%s", folder, part, kind, endings[i][0], dims,
                 endings[i][1]);
        file = gzopen(path, "rb");
    }
    if (!file)
        die("cannot open %s/%s-%s-idx%u-ubyte[.gz]: install dataset-fashion-mnist, or name a folder with "
            "--data",
            folder, part, kind, dims);
    if (read_big_endian(file) != 0x0800 + dims)
        die("%s is not an IDX file of %s", path, kind);
    uint32_t items = read_big_endian(file);
    if (items < 1 || items > MAX_IMAGES)
        die("%s holds %u %s, but must hold from 1 to %d", path, items, kind, MAX_IMAGES);
    for (unsigned d = 1; d < dims; d++)
        if (read_big_endian(file) != 28)
            die("the images in %s are not 28 by 28 pixels", path);
    int size = (int)items * (dims == 1 ? 1 : PIXELS);
    uint8_t *bytes = allocate(size + 1, 1);
    /* Asking for one more byte makes zlib reach its checksum. */
    if (gzread(file, bytes, size + 1) != size || gzclose(file) != Z_OK)
        die("%s is damaged, or does not hold the %u %s that its header promises", path, items, kind);
    *count = (int)items;
    return bytes;
}

dataset dataset_load(const char *folder, const char *part)
{
    dataset data;
    int labels;
    data.images = read_idx(folder, part, "images", 3, &data.count);
    data.labels = read_idx(folder, part, "labels", 1, &labels);
    if (labels != data.count)
        die("%s has %d %s images, but %d labels", folder, data.count, part, labels);
    for (int i = 0; i < labels; i++)
        if (data.labels[i] >= CLASSES)
            die("%s label %d in %s is %d, but the classes are 0 to %d", part, i, folder, data.labels[i],
                CLASSES - 1);
    return data;
}

void dataset_free(dataset *data)
{
    free(data->images);
    free(data->labels);
}

double uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (double)(*state >> 11) * 0x1p-53;
}

void shuffle(int *order, int count, uint64_t seed)
{
    for (int i = 0; i < count; i++) {
        int j = (int)(uniform(&seed) * (i + 1));
        order[i] = order[j];
        order[j] = i;
    }
}
