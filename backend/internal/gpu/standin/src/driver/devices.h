// Devices, their contexts, and the objects that belong to them.
#pragma once
#include <cstdio>

#include "state.h"

namespace standin {

inline void initialize(unsigned flags) {
  require(flags == 0, InvalidValue, "the flags must be 0");
  require(state.card.initCode == 0, state.card.initCode, "the card is configured to fail");
  require(state.card.devices > 0, NoDevice, "the card is configured to be absent");
  state.initialized = true;
}

// HIP initializes itself.
inline int deviceCount() {
  if (!IsCUDA) initialize(0);
  require(state.initialized, NotInitialized, "the driver is not initialized");
  return state.card.devices;
}

inline int checkedDevice(int device) {
  require(device < deviceCount() && device >= 0, InvalidDevice, "there is no such device");
  return device;
}

inline void deviceName(char* name, int size, int device) {
  require(size > 0, InvalidValue, "there is no room for the name");
  std::snprintf(name, size, "Stand-in %s device %d", IsCUDA ? "CUDA" : "HIP", checkedDevice(device));
}

inline void deviceMemory(std::size_t* bytes, int device) {
  checkedDevice(device);
  *bytes = state.card.memory;
}

inline void deviceCapability(int* major, int* minor, int device) {
  checkedDevice(device);
  *major = state.card.major, *minor = state.card.minor;
}

// The counts are an H200's and an MI300X's.
inline void deviceAttribute(int* value, int attribute, int device) {
  checkedDevice(device);
  require(attribute == (IsCUDA ? 16 : 63), InvalidValue, "the attribute is not the number of multiprocessors");
  *value = IsCUDA ? 132 : 304;
}

constexpr Handle FirstContext = Handle(1) << 61;

inline Handle retainContext(int device) {
  state.devices[checkedDevice(device)].retained++;
  return FirstContext + device;
}

// A real context takes its objects with it. Here they stay, to be counted as leaks.
inline void releaseContext(int index) {
  Device& device = state.devices[checkedDevice(index)];
  require(device.retained > 0, InvalidContext, "the context is not retained");
  if (--device.retained == 0) device.faulted = false;
}

inline void setContext(Handle context) {
  const bool known = context - FirstContext < Handle(deviceCount());
  require(known || context == 0, InvalidContext, "there is no such context");
  currentDevice = known ? int(context - FirstContext) : -1;
}

inline Device& ownDevice() {
  require(currentDevice < deviceCount() && currentDevice >= 0, InvalidContext, "no context is current on this thread");
  Device& device = state.devices[currentDevice];
  require(!IsCUDA || device.retained > 0, InvalidContext, "the current context has been released");
  return device;
}

inline void requireSoundDevice() { require(!ownDevice().faulted, IllegalAddress, "an earlier kernel has faulted"); }

template <class T>
T& add(Handle* handle, Handle address = 0) {
  requireSoundDevice();
  *handle = address ? address : ++state.lastHandle;
  T* object = new T();
  object->device = currentDevice;
  state.objects[*handle].reset(object);
  return *object;
}

template <class T>
T& find(Handle handle) {
  ownDevice();
  const auto found = state.objects.find(handle);
  T* object = found == state.objects.end() ? nullptr : dynamic_cast<T*>(found->second.get());
  require(object, InvalidHandle, "the handle is unknown, of another kind, or given back already");
  require(object->device == currentDevice, IsCUDA ? InvalidContext : InvalidHandle, "the handle belongs to another device");
  return *object;
}

template <class T, class Visit>
void forEach(Visit visit) {
  for (auto& [handle, object] : state.objects) {
    if (T* own = dynamic_cast<T*>(object.get())) visit(*own);
  }
}

}  // namespace standin
