/* Finds the weights in a model's folder, as Hugging Face's libraries save it. */
#ifndef SLW_CLI_MODEL_FOLDER_H
#define SLW_CLI_MODEL_FOLDER_H

#include <jansson.h>

#include <slimwire/core.h>

/* Must be zero-initialized before use, and freed even after a failure. */
typedef struct model_folder {
    char **paths; /* Of the safetensors files, sorted. */
    size_t count;
    json_t *index; /* Has a key for each tensor that the shards should hold. NULL if there is no index. */
} model_folder;

/* Finds the shards that model.safetensors.index.json lists, or else model.safetensors, or else every
 * .safetensors file. If `path` is not a folder, it is the only file. */
slw_status model_folder_open(const char *path, model_folder *model);
void model_folder_free(model_folder *model);

#endif
