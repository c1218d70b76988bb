/* Finds the weights in a model's folder, as Hugging Face's libraries save it. */
#ifndef SLW_CLI_MODEL_FOLDER_H
#define SLW_CLI_MODEL_FOLDER_H

#include <jansson.h>

#include <slimwire/core.h>

/* Starts zeroed. Free it even after a failure. */
typedef struct model_folder {
    char **paths; /* Of the safetensors files, sorted. */
    size_t count;
    json_t *index; /* Has a key for each tensor that the shards should hold. NULL if there is no index. */
} model_folder;

/* Takes the shards that model.safetensors.index.json lists, or else model.safetensors, or else every
 * .safetensors file. A `path` that is no folder gives just itself. */
slw_status model_folder_open(const char *path, model_folder *model);
void model_folder_free(model_folder *model);

#endif
