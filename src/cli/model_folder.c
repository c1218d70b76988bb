#include "cli/model_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"
#include "core/json.h"

enum { MAX_INDEX = 100000000, MAX_FILES = 4096 };

static slw_status join(const char *folder, const char *name, char path[PATH_MAX])
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return slw_fail(SLW_ERR_IO, "the path of \"%s\" in %s is too long", name, folder);
    return SLW_OK;
}

/* Checks now that the file is readable, so that a missing shard is reported before the others are
 * measured. */
static slw_status add_path(model_folder *model, const char *path)
{
    for (size_t i = model->count; i-- > 0;)
        if (strcmp(model->paths[i], path) == 0)
            return SLW_OK;
    if (access(path, R_OK) != 0)
        return slw_fail(SLW_ERR_IO, "cannot read %s: %s", path, strerror(errno));
    if (model->count == MAX_FILES)
        return slw_fail(SLW_ERR_FORMAT, "%s is past the limit of %d files in a model", path, MAX_FILES);
    char *copy = model->paths[model->count++] = strdup(path);
    return copy ? SLW_OK : slw_fail(SLW_ERR_MEMORY, "cannot allocate the path %s", path);
}

static slw_status add_shards(const char *folder, const char *index_path, model_folder *model)
{
    char *text, path[PATH_MAX];
    size_t size;
    json_t *index = NULL, *shard;
    SLW_TRY(slw_file_read(index_path, MAX_INDEX, &text, &size));
    slw_status status = slw_json_parse(text, size, JSON_REJECT_DUPLICATES, index_path, &index);
    model->index = json_incref(json_object_get(index, "weight_map"));
    json_decref(index);
    free(text);
    SLW_TRY(status);
    if (json_object_size(model->index) == 0)
        return slw_fail(SLW_ERR_FORMAT, "%s has no \"weight_map\" of tensors and their files", index_path);
    const char *name;
    json_object_foreach(model->index, name, shard)
    {
        if (!json_is_string(shard) || strchr(json_string_value(shard), '/'))
            return slw_fail(SLW_ERR_FORMAT, "%s: the shard of \"%s\" is not the name of a file in its folder",
                            index_path, name);
        SLW_TRY(join(folder, json_string_value(shard), path));
        SLW_TRY(add_path(model, path));
    }
    return SLW_OK;
}

static slw_status add_all(const char *folder, model_folder *model)
{
    char path[PATH_MAX];
    DIR *entries = opendir(folder);
    if (!entries)
        return slw_fail(SLW_ERR_IO, "cannot read %s: %s", folder, strerror(errno));
    slw_status status = SLW_OK;
    for (struct dirent *entry; status == SLW_OK && (entry = readdir(entries));) {
        if (fnmatch("*.safetensors", entry->d_name, FNM_PERIOD) != 0)
            continue;
        status = join(folder, entry->d_name, path);
        if (status == SLW_OK)
            status = add_path(model, path);
    }
    closedir(entries);
    if (status == SLW_OK && model->count == 0)
        return slw_fail(SLW_ERR_FORMAT, "the folder %s has no .safetensors file; .bin files cannot be read",
                        folder);
    return status;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

slw_status model_folder_open(const char *path, model_folder *model)
{
    char index[PATH_MAX], single[PATH_MAX];
    struct stat found;
    model->paths = (char **)calloc(MAX_FILES, sizeof *model->paths);
    if (!model->paths)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the list of files of %s", path);
    if (stat(path, &found) != 0 || !S_ISDIR(found.st_mode))
        return add_path(model, path);
    SLW_TRY(join(path, "model.safetensors.index.json", index));
    SLW_TRY(join(path, "model.safetensors", single));
    if (lstat(index, &found) == 0)
        SLW_TRY(add_shards(path, index, model));
    else
        SLW_TRY(lstat(single, &found) == 0 ? add_path(model, single) : add_all(path, model));
    qsort((void *)model->paths, model->count, sizeof *model->paths, compare_paths);
    return SLW_OK;
}

void model_folder_free(model_folder *model)
{
    for (size_t i = 0; i < model->count; i++)
        free(model->paths[i]);
    free((void *)model->paths);
    json_decref(model->index);
    *model = (model_folder){0};
}
