// Device memory and pinned host memory.
#pragma once
#include <sys/mman.h>

#include "streams.h"

namespace standin {

constexpr std::size_t PageBytes = 4096, GuardBytes = 1 << 20;

inline std::size_t roundUp(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

inline void* reserve(void* at, std::size_t size) {
  return mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

struct Memory : Object {
  char* pages;
  std::size_t size;
  // The addresses stay reserved, so that a later use faults.
  ~Memory() override { reserve(pages, roundUp(size, PageBytes)); }
};
struct DeviceMemory : Memory {};
struct PinnedMemory : Memory {};

// Maps the poison file between two guards, so that only the pages that are written cost anything.
inline char* mapPoison(std::size_t size) {
  void* const reserved = reserve(nullptr, size + 2 * GuardBytes);
  require(reserved != MAP_FAILED, OutOfMemory, "the host has no addresses left");
  char* const pages = static_cast<char*>(reserved) + GuardBytes;
  for (std::size_t done = 0; done < size; done += PoisonFileBytes) {
    const void* mapped = mmap(pages + done, std::min(size - done, PoisonFileBytes), PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, state.chip->poisonFile, 0);
    require(mapped != MAP_FAILED, OutOfMemory, "the host has no mappings left");
  }
  return pages;
}

// The memory starts at a multiple of 16, and ends as near to its guard as that allows.
template <class T>
void allocate(Handle* address, std::size_t size) {
  requireSoundDevice();
  forbidOwnCaptures();
  forbidExchanges();
  require(size > 0, InvalidValue, "the size is 0");
  const std::size_t mapped = roundUp(size, PageBytes);
  char* const pages = mapPoison(mapped);
  T& memory = add<T>(address, Handle(pages + mapped - roundUp(size, 16)));
  memory.pages = pages, memory.size = size;
}

inline std::size_t freeBytes() { return std::max<std::int64_t>(state.card.memory - ownDevice().usedBytes, 0); }

inline void memoryInfo(std::size_t* free, std::size_t* total) { *free = freeBytes(), *total = state.card.memory; }

inline void allocateDevice(Handle* address, std::size_t size) {
  require(size <= freeBytes(), OutOfMemory, "the device is full");
  allocate<DeviceMemory>(address, size);
  ownDevice().usedBytes += size;
}

inline void allocatePinned(Handle* address, std::size_t size, unsigned flags) {
  constexpr unsigned Portable = 1, Mapped = 2, WriteCombined = 4, Coherent = IsCUDA ? 0 : 0x40000000;
  require((flags & ~(Portable | Mapped | WriteCombined | Coherent)) == 0, InvalidValue, "the flags are unknown");
  allocate<PinnedMemory>(address, size);
}

inline void freeDevice(Handle address) {
  const std::size_t size = find<DeviceMemory>(address).size;
  forbidOwnCaptures();
  destroy<DeviceMemory>(address);
  ownDevice().usedBytes -= size;
}

inline void freePinned(Handle address) {
  forbidOwnCaptures();
  destroy<PinnedMemory>(address);
}

// Returns the start of the memory that holds the whole range, or 0.
template <class T>
Handle holderOf(Handle address, std::size_t size) {
  auto found = state.objects.upper_bound(address);
  if (found == state.objects.begin()) return 0;
  const T* memory = dynamic_cast<const T*>((--found)->second.get());
  return memory && size <= memory->size && address - found->first <= memory->size - size ? found->first : 0;
}

inline void upload(Handle to, Handle from, std::size_t size, Handle stream) {
  ownDevice();
  const Handle destination = holderOf<DeviceMemory>(to, size), source = holderOf<PinnedMemory>(from, size);
  require(destination, InvalidValue, "the destination is not within device memory");
  require(source, InvalidValue, "the source is not within pinned memory");
  find<DeviceMemory>(destination);
  submit(stream, {[=] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size); }, {destination, source}});
}

}  // namespace standin
