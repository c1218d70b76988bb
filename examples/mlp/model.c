/* A multilayer perceptron with ReLU and a softmax loss. Weights are inputs by outputs, row-major. */
#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mlp.h"

static parameter parameter_create(int count)
{
    return (parameter){count, allocate(count, sizeof(float)), allocate(count, sizeof(float)),
                       allocate(count, sizeof(float))};
}

model model_create(int hidden, uint64_t seed)
{
    model net = {.widths = {PIXELS, hidden, hidden, CLASSES}};
    for (int l = 0; l <= LAYERS; l++) {
        net.activations[l] = allocate(BATCH * net.widths[l], sizeof(float));
        net.deltas[l] = allocate(BATCH * net.widths[l], sizeof(float));
    }
    for (int l = 0; l < LAYERS; l++) {
        parameter weights = net.tensors[2 * l] = parameter_create(net.widths[l] * net.widths[l + 1]);
        net.tensors[2 * l + 1] = parameter_create(net.widths[l + 1]);
        double limit = sqrt(6.0 / net.widths[l]); /* He initialisation. */
        for (int i = 0; i < weights.count; i++)
            weights.values[i] = (float)(limit * (2 * uniform(&seed) - 1));
    }
    return net;
}

void model_free(model *net)
{
    for (int l = 0; l <= LAYERS; l++) {
        free(net->activations[l]);
        free(net->deltas[l]);
    }
    for (int t = 0; t < TENSORS; t++) {
        free(net->tensors[t].values);
        free(net->tensors[t].velocity);
        free(net->tensors[t].update);
    }
}

static void load_image(model *net, int row, const dataset *data, int image)
{
    const uint8_t *restrict pixels = data->images + (size_t)image * PIXELS;
    float *restrict input = net->activations[0] + row * PIXELS;
    for (int i = 0; i < PIXELS; i++)
        input[i] = (float)pixels[i] / 255 - 0.286f; /* Fashion-MNIST's mean. */
}

static const float *forward(model *net, int rows)
{
    for (int l = 0; l < LAYERS; l++) {
        int in = net->widths[l], out = net->widths[l + 1];
        float *output = net->activations[l + 1];
        for (int row = 0; row < rows; row++)
            memcpy(output + row * out, net->tensors[2 * l + 1].values, out * sizeof(float));
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, out, in, 1, net->activations[l], in,
                    net->tensors[2 * l].values, out, 1, output, out);
        if (l < LAYERS - 1)
            for (int i = 0; i < rows * out; i++)
                output[i] = output[i] > 0 ? output[i] : 0;
    }
    return net->activations[LAYERS];
}

static int best_class(const float *logits)
{
    int best = 0;
    for (int c = 1; c < CLASSES; c++)
        if (logits[c] > logits[best])
            best = c;
    return best;
}

/* Returns one image's loss, and puts the gradient of the batch's mean loss in `delta`. */
static double cross_entropy(const float *logits, int label, float *delta)
{
    float top = logits[best_class(logits)], sum = 0;
    for (int c = 0; c < CLASSES; c++)
        sum += delta[c] = expf(logits[c] - top);
    for (int c = 0; c < CLASSES; c++)
        delta[c] = (delta[c] / sum - (float)(c == label)) / BATCH;
    return logf(sum) + top - logits[label];
}

double model_backward(model *net, const dataset *data, const int *batch, float momentum)
{
    for (int row = 0; row < BATCH; row++)
        load_image(net, row, data, batch[row]);
    const float *logits = forward(net, BATCH);
    double loss = 0;
    for (int row = 0; row < BATCH; row++)
        loss += cross_entropy(logits + row * CLASSES, data->labels[batch[row]],
                              net->deltas[LAYERS] + row * CLASSES);

    for (int l = LAYERS - 1; l >= 0; l--) {
        int in = net->widths[l], out = net->widths[l + 1];
        const parameter *weights = &net->tensors[2 * l], *biases = weights + 1;
        const float *input = net->activations[l], *delta = net->deltas[l + 1];
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, in, out, BATCH, 1, input, in, delta, out,
                    momentum, weights->velocity, out);
        cblas_sscal(out, momentum, biases->velocity, 1);
        for (int row = 0; row < BATCH; row++)
            cblas_saxpy(out, 1, delta + row * out, 1, biases->velocity, 1);
        if (l == 0)
            break;
        float *below = net->deltas[l];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, BATCH, in, out, 1, delta, out, weights->values,
                    out, 0, below, in);
        for (int i = 0; i < BATCH * in; i++) {
            float passed = below[i];
            below[i] = input[i] > 0 ? passed : 0;
        }
    }
    return loss / BATCH;
}

void model_step(model *net, float learning_rate)
{
    for (const parameter *tensor = net->tensors; tensor < net->tensors + TENSORS; tensor++)
        cblas_saxpy(tensor->count, -learning_rate, tensor->update, 1, tensor->values, 1);
}

int model_test(model *net, const dataset *data, int first, int end)
{
    int right = 0;
    for (; first < end; first += BATCH) {
        int rows = end - first < BATCH ? end - first : BATCH;
        for (int row = 0; row < rows; row++)
            load_image(net, row, data, first + row);
        const float *logits = forward(net, rows);
        for (int row = 0; row < rows; row++)
            right += best_class(logits + row * CLASSES) == data->labels[first + row];
    }
    return right;
}
