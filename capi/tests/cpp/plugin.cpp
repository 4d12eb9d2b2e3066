// A plugin that warms its layers up while it is loaded, and so while its thread holds the loader's lock.
// Built with HOST, this is the program that loads it, once its own call has started the workers.

#include "expect.h"

using namespace onednn_rs;

#ifdef HOST

#include <dlfcn.h>

int main() {
    (void)Softmax().apply(Tensor::zeros({512, 1000}));
    void *plugin = dlopen(PLUGIN, RTLD_NOW);
    EXPECT(plugin != nullptr);
    EXPECT(*static_cast<const float *>(dlsym(plugin, "first_result")) == 2);
}

#else

static float warm_up() {
    const Tensor heads = Tensor::from_vector(std::vector<float>(8 * 256 * 64, 2), {1, 8, 256, 64});
    (void)Convolution().padding(1).apply({heads, Tensor::zeros({32, 8, 3, 3})});
    (void)Linear().apply({heads, Tensor::zeros({256, 64})});
    return std::round(*Attention().causal().apply({heads, heads, heads}).data<float>());
}

extern "C" {
float first_result = warm_up();
}

#endif
