// All that a driver knows, and the frame around each call.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "../chip.h"
#include "codes.h"

namespace standin {

constexpr bool IsCUDA = LANES == 32;

// A handle is never used twice. That of memory is its address.
using Handle = std::uint64_t;

struct Object {
  int device;
  virtual ~Object() = default;
};

// An upload, a launch, an event's record or an exchange, with the objects that it needs.
struct Work {
  std::function<void()> run;
  std::set<Handle> uses;
  // Work that depends on other devices has this, and holds up its stream until it says yes.
  std::function<bool()> ready = nullptr;
  // Captured work that has a state is made anew for each replay.
  std::function<Work()> again = nullptr;
};

struct Device {
  int retained = 0;
  std::int64_t usedBytes = 0;
  // After a kernel's fault the device takes no more work, but things can still be given back.
  bool faulted = false;
};

struct Card {
  int devices = 1, major = 9, minor = IsCUDA ? 0 : 4, driverVersion = IsCUDA ? 12090 : 60342134;
  std::int64_t memory = 256 << 20;
  int initCode = 0, ncclVersion = 22703;
  bool wrongMatrixLayout = false, blockingInit = false, wary = false, takesSignals = false;
};

struct State {
  std::mutex mutex;
  const Chip* chip = nullptr;
  Card card;
  bool initialized = false;
  std::map<int, Device> devices;
  std::map<Handle, std::unique_ptr<Object>> objects;
  // These are no addresses, and do not survive being cut to 32 bits.
  Handle lastHandle = Handle(1) << 62;

  std::map<std::string, int> calls, plantedCodes;
  int kernelsRun = 0;
  std::string image, complaints;
};

inline State state;

// CUDA has no device until a context is set, where HIP begins with the first.
inline thread_local int currentDevice = IsCUDA ? -1 : 0;

struct Refusal {
  int code;
  std::string why;
};

inline void require(bool condition, int code, const char* why) {
  if (!condition) throw Refusal{code, why};
}

inline int complain(const char* symbol, const Refusal& refusal) {
  if (state.complaints.size() < 4096) state.complaints += std::string(symbol) + ": " + refusal.why + "\n";
  return refusal.code;
}

// Lets other threads into the driver for a moment.
inline void letOthersIn() {
  state.mutex.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  state.mutex.lock();
}

// Counts a call, and runs its body unless a failure is planted, in which case it runs insteadOfBody.
inline int enter(const char* symbol, const std::function<void()>& body, const std::function<void()>& insteadOfBody = [] {}) {
  std::lock_guard lock(state.mutex);
  state.calls[symbol]++;
  const auto planted = state.plantedCodes.extract(symbol);
  try {
    planted ? insteadOfBody() : body();
  } catch (const Refusal& refusal) {
    if (!planted) return complain(symbol, refusal);
  }
  return planted ? planted.mapped() : 0;
}

#define ENTER(call) return enter(__func__, [&] { call; })

}  // namespace standin
