// Calls the generated library, and compares its answer with the same sums in C++.
#include "native/layer.h"

#include <algorithm>
#include <array>
#include <iostream>

using Vector = std::array<float, 4>;

static Vector FeedForward(const Vector& x) {
  auto up = [](int row, int unit) { return 16.0f * row + unit - 32; };
  Vector y{};
  for (int unit = 0; unit < 16; ++unit) {
    float hidden = 0;
    for (int row = 0; row < 4; ++row) hidden += x[row] * up(row, unit);
    for (int row = 0; row < 4; ++row) y[row] += std::max(hidden, 0.0f) * up(row, unit);
  }
  return y;
}

int main() {
  const Vector x{1, 0, 1, 1};
  Vector y{};
  const layer_arguments_predict arguments{x.data()};
  const layer_results_predict results{y.data()};

  prejit_session* session = nullptr;
  if (layer_open(1, &session) || layer_call_predict(session, &arguments, &results)) {
    std::cerr << layer_error(session) << "\n";
    return 1;
  }
  layer_close(session);
  std::cout << y[0] << " " << y[1] << " " << y[2] << " " << y[3] << "\n";
  return y == FeedForward(x) ? 0 : 1;
}
