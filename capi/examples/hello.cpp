#include <cstdio>

#include <onednn_rs.hpp>

int main() {
    const float logits[] = {1, 2, 3};
    float p[3];
    const onednn_rs::Tensor x(logits, {1, 3}), y(p, {1, 3});
    onednn_rs::Softmax(1).forward(x, y.overwrite());
    std::printf("%.3f %.3f %.3f\n", p[0], p[1], p[2]);
}
