// The cards and their memory, which is the host's. Pages that nothing touches cost nothing.
#include "card.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace stand_in {

thread_local int current_index = 0;
thread_local bool is_rehearsing = false;
std::atomic<Interpreter> interpreter{nullptr};

namespace {

constexpr long CONTEXT_BYTES = 520L << 20;

struct Block {
  size_t bytes;
  int owner;
};

struct Memory {
  std::mutex lock;
  std::map<const char*, Block> blocks;

  // The block that holds this address, or the end.
  std::map<const char*, Block>::iterator find(const void* address) {
    auto byte = static_cast<const char*>(address);
    auto block = blocks.upper_bound(byte);
    if (block == blocks.begin()) return blocks.end();
    --block;
    return byte < block->first + block->second.bytes ? block : blocks.end();
  }
};

// Never destroyed, since other libraries call in until the process has ended.
Memory& memory() {
  static auto* memory = new Memory;
  return *memory;
}

long setting(const char* name) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : 0;
}

// As in CUDA, the list ends at the first entry that names no card.
std::vector<int> visible_numbers() {
  std::vector<int> numbers;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) {
    for (int number = 0; number < cards_on_machine(); number++) numbers.push_back(number);
    return numbers;
  }
  std::istringstream entries(list);
  int number;
  while (entries >> number && number >= 0 && number < cards_on_machine()) {
    numbers.push_back(number);
    entries.ignore();
  }
  return numbers;
}

void take(Counts& counts, long bytes) {
  counts.used_bytes += bytes;
  counts.peak_bytes = std::max(counts.peak_bytes.load(), counts.used_bytes.load());
}

std::atomic<bool> any_card_was_opened{false};

__attribute__((destructor)) void report() {
  if (!any_card_was_opened) return;
  for (Card& card : visible_cards()) {
    if (!card.has_context) continue;
    Counts& counts = card.counts;
    long launches = counts.own_launches + counts.libtorch_launches + counts.cublas_launches;
    std::fprintf(stderr, "stand-in card %d: %ld launches, %ld waits, at most %ld of %ld MiB\n", card.number, launches,
                 counts.waits.load(), counts.peak_bytes >> 20, counts.capacity_bytes >> 20);
  }
}

}  // namespace

bool is_hollow() {
  const char* mode = std::getenv("BRANCHWISE_STAND_IN");
  return mode && std::strcmp(mode, "hollow") == 0;
}

int cards_on_machine() { return setting("STAND_IN_CARDS"); }

std::vector<Card>& visible_cards() {
  static auto* cards = [] {
    std::vector<int> numbers = visible_numbers();
    auto* cards = new std::vector<Card>(numbers.size());
    for (size_t index = 0; index < numbers.size(); index++) {
      (*cards)[index].number = numbers[index];
      (*cards)[index].counts.capacity_bytes = setting("STAND_IN_CARD_MIB") << 20;
    }
    return cards;
  }();
  return *cards;
}

bool is_visible(int index) { return index >= 0 && index < static_cast<int>(visible_cards().size()); }

Card& opened(int index) {
  Card& card = visible_cards().at(index);
  if (card.has_context.exchange(true)) return card;
  if (!is_hollow() && !interpreter) {
    std::fputs("the stand-in card has numbers only in a Python that imports torch or branchwise: use --hollow\n", stderr);
    std::_Exit(2);
  }
  any_card_was_opened = true;
  take(card.counts, CONTEXT_BYTES);
  return card;
}

cudaError_t allocate(void** address, size_t bytes, int owner) {
  Card& card = current();
  if (card.is_dead) return cudaErrorIllegalAddress;
  bytes = std::max<size_t>(bytes, 1);
  std::lock_guard guard(memory().lock);
  if (owner != PINNED) {
    Counts& counts = card.counts;
    bool is_doomed = counts.allocations++ == card.doomed_allocation;
    if (is_doomed || counts.used_bytes + static_cast<long>(bytes) > counts.capacity_bytes) {
      counts.refusals++;
      return cudaErrorMemoryAllocation;
    }
  }
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*address == MAP_FAILED) return cudaErrorMemoryAllocation;
  if (owner != PINNED) take(card.counts, bytes);
  memory().blocks[static_cast<char*>(*address)] = {bytes, owner};
  return cudaSuccess;
}

void release(void* address) {
  std::lock_guard guard(memory().lock);
  auto found = memory().blocks.find(static_cast<char*>(address));
  if (found == memory().blocks.end()) return;
  Block block = found->second;
  munmap(address, block.bytes);
  if (block.owner != PINNED) visible_cards()[block.owner].counts.used_bytes -= block.bytes;
  memory().blocks.erase(found);
}

int owner_of(const void* address) {
  std::lock_guard guard(memory().lock);
  auto block = memory().find(address);
  return block == memory().blocks.end() ? PAGEABLE : block->second.owner;
}

cudaError_t count(std::atomic<long> Counts::*counter) {
  Card& card = current();
  (card.counts.*counter)++;
  return card.is_dead ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t count_idle(std::atomic<long> Counts::*counter) {
  if (is_hollow() || is_rehearsing) return count(counter);
  std::fputs("the stand-in card has no numbers for this operator: see _COMPOSITES in stand_in/operators.py\n", stderr);
  return cudaErrorNotSupported;
}

int attribute(int number) {
  switch (number) {
    case cudaDevAttrComputeCapabilityMajor:
      return MAJOR;
    case cudaDevAttrComputeCapabilityMinor:
      return MINOR;
    case cudaDevAttrMultiProcessorCount:
      return MULTIPROCESSORS;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return DEFAULT_SHARED_BYTES;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return MOST_SHARED_BYTES;
    case cudaDevAttrMaxGridDimX:
      return 0x7fffffff;
    case cudaDevAttrWarpSize:
      return 32;
    default:
      // The others that libtorch asks for are limits on threads and blocks.
      return MOST_THREADS;
  }
}

// What the Python side calls.
extern "C" {

Counts* stand_in_counts(int index) { return is_visible(index) ? &visible_cards()[index].counts : nullptr; }

void stand_in_doom_allocation(int index, long number) { visible_cards().at(index).doomed_allocation = number; }

void stand_in_set_interpreter(Interpreter given) { interpreter = given; }

void stand_in_rehearse(bool is_on) { is_rehearsing = is_on; }

// How far a kernel may reach from an address. Zero unless it is on the current card.
size_t stand_in_bytes_after(const char* address) {
  std::lock_guard guard(memory().lock);
  auto block = memory().find(address);
  if (block == memory().blocks.end() || block->second.owner != current_index) return 0;
  return block->first + block->second.bytes - address;
}
}

}  // namespace stand_in
