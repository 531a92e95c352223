// Steps MuJoCo's humanoid for half a second, and prints the height of its torso after each step.
//
//   python -m examples.mjx.library
//   c++ -I. examples/mjx/simulate.cc -L. -lhumanoid -Wl,-rpath,. -o simulate && ./simulate
#include <array>
#include <cmath>
#include <iostream>
#include <memory>

#include "humanoid.h"

constexpr int kSteps = 100;
constexpr float kSeconds = 0.005f;

// humanoid.h gives the shape of each array. Those that are aligned are used in place.
struct Humanoid {
  alignas(PREJIT_ALIGNMENT) std::array<float, 28> position;
  alignas(PREJIT_ALIGNMENT) std::array<float, 27> velocity;
  alignas(PREJIT_ALIGNMENT) std::array<float, 27> acceleration;
  alignas(PREJIT_ALIGNMENT) std::array<float, 21> control;
};

static int Fail(const prejit_session* session) {
  std::cerr << humanoid_error(session) << "\n";
  return 1;
}

int main() {
  prejit_session* session = nullptr;
  if (humanoid_open(1, &session)) return Fail(nullptr);
  std::unique_ptr<prejit_session, void (*)(prejit_session*)> closer(session, humanoid_close);

  // Leaves come in JAX's order, which sorts a dict's keys: qacc_warmstart, qpos, qvel.
  Humanoid body;
  float *qacc = body.acceleration.data(), *qpos = body.position.data();
  float* qvel = body.velocity.data();
  const humanoid_arguments_start nothing{};
  const humanoid_results_start standing{qacc, qpos, qvel};
  if (humanoid_call_start(session, &nothing, &standing)) return Fail(session);

  // The state is donated, so its buffers can take the results.
  const humanoid_arguments_step before{qacc, qpos, qvel, body.control.data()};
  const humanoid_results_step after{qacc, qpos, qvel};
  for (int step = 0; step < kSteps; ++step) {
    for (std::size_t motor = 0; motor < body.control.size(); ++motor) {
      body.control[motor] = 0.4f * std::sin(20 * step * kSeconds + motor);
    }
    if (humanoid_call_step(session, &before, &after)) return Fail(session);
    std::cout << body.position[2] << "\n";
  }
}
