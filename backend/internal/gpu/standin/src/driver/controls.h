// What a test may ask of a driver. standin.go has the contracts.
#pragma once
#include "state.h"

namespace standin {

inline int copyOut(const std::string& text, char* buffer, int size) { return text.copy(buffer, size); }

extern "C" {

void standinAttach(const Chip* chip) { state.chip = chip; }

void standinConfigure(int devices, int major, int minor, int driverVersion, std::int64_t memory, int initCode, bool wrongMatrixLayout,
                      int ncclVersion, bool blockingInit, bool wary, bool takesSignals) {
  std::lock_guard lock(state.mutex);
  Card& card = state.card = {};
  if (devices) card.devices = std::max(devices, 0);
  if (major) card.major = major;
  if (major || minor) card.minor = minor;
  if (driverVersion) card.driverVersion = driverVersion;
  if (ncclVersion) card.ncclVersion = ncclVersion;
  if (memory) card.memory = memory;
  card.initCode = initCode, card.wrongMatrixLayout = wrongMatrixLayout, card.blockingInit = blockingInit, card.wary = wary;
  card.takesSignals = takesSignals;
}

void standinFailNext(const char* symbol, int code) {
  std::lock_guard lock(state.mutex);
  state.plantedCodes[symbol] = code;
}

int standinCalls(const char* symbol) {
  std::lock_guard lock(state.mutex);
  return state.calls[symbol];
}

int standinKernelsRun() {
  std::lock_guard lock(state.mutex);
  return state.kernelsRun;
}

int standinLive() {
  std::lock_guard lock(state.mutex);
  int count = state.objects.size();
  for (const auto& [index, device] : state.devices) count += device.retained;
  return count;
}

int standinImage(char* buffer, int size) {
  std::lock_guard lock(state.mutex);
  return copyOut(state.image, buffer, size);
}

int standinComplaints(char* buffer, int size) {
  std::lock_guard lock(state.mutex);
  return copyOut(state.complaints, buffer, size);
}

// The library is never unloaded, so this frees what its test has left.
void standinDiscard() {
  std::lock_guard lock(state.mutex);
  state.objects.clear();
}

}  // extern "C"
}  // namespace standin
