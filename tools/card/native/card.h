// What the stand-ins for CUDA's runtime, its driver, cuBLAS and NVML have in common: the cards of this process.
#pragma once

#include <driver_types.h>

#include <atomic>
#include <cstddef>
#include <vector>

namespace stand_in {

// An H100.
constexpr char NAME[] = "Stand-in card";
constexpr int MAJOR = 9;
constexpr int MINOR = 0;
constexpr int MULTIPROCESSORS = 132;
constexpr int DEFAULT_SHARED_BYTES = 48 << 10;
constexpr int MOST_SHARED_BYTES = 232448;
constexpr int MOST_THREADS = 1024;
constexpr int CUDA_13 = 13000;

// What `owner_of` gives for memory that is on no card.
constexpr int PINNED = -1;
constexpr int PAGEABLE = -2;

// `Counts` in stand_in/__init__.py has the same fields.
struct Counts {
  std::atomic<long> own_launches{0};
  std::atomic<long> libtorch_launches{0};
  std::atomic<long> cublas_launches{0};
  std::atomic<long> waits{0};
  std::atomic<long> allocations{0};
  std::atomic<long> refusals{0};
  std::atomic<long> kernels_compiled{0};
  std::atomic<long> tf32_products{0};
  std::atomic<long> used_bytes{0};
  std::atomic<long> peak_bytes{0};
  std::atomic<long> capacity_bytes{0};
};

struct Card {
  Counts counts;
  // Its number on the machine, which CUDA_VISIBLE_DEVICES may make another than that in this process.
  int number = 0;
  std::atomic<bool> has_context{false};
  // After a kernel's fault, every call fails until the process ends.
  std::atomic<bool> is_dead{false};
  // The allocation with this number is refused.
  std::atomic<long> doomed_allocation{-1};
};

// Runs one of our kernels, and gives zero unless it faults.
using Interpreter = int (*)(const char* entry, unsigned programs, void** parameters);

extern thread_local int current_index;
// Set while libtorch's host code runs for an operator whose numbers come afterwards. Its inputs must stay as they are.
extern thread_local bool is_rehearsing;
extern std::atomic<Interpreter> interpreter;

bool is_hollow();
int cards_on_machine();
std::vector<Card>& visible_cards();
bool is_visible(int index);

// A card, with the context that a first use makes on it.
Card& opened(int index);
inline Card& current() { return opened(current_index); }

// `owner` is a card's index, or PINNED.
cudaError_t allocate(void** address, size_t bytes, int owner);
void release(void* address);
int owner_of(const void* address);

// Counts a launch on the current card, or a wait for it.
cudaError_t count(std::atomic<long> Counts::*counter);

// Counts a launch that does nothing. With numbers it fails unless it is rehearsed, since its result would be wrong.
cudaError_t count_idle(std::atomic<long> Counts::*counter);

// The runtime and the driver number attributes alike.
int attribute(int number);

}  // namespace stand_in
