// The entry points of HIP's runtime.
#include "controls.h"
#include "graphs.h"
#include "launches.h"

using namespace standin;

extern "C" {

int hipInit(unsigned flags) { ENTER(initialize(flags)); }
int hipRuntimeGetVersion(int* version) { ENTER(*version = state.card.driverVersion); }
int hipGetDeviceCount(int* count) { ENTER(*count = deviceCount()); }
int hipDeviceGet(int* device, int index) { ENTER(*device = checkedDevice(index)); }
int hipDeviceGetName(char* name, int size, int device) { ENTER(deviceName(name, size, device)); }
int hipDeviceTotalMem(size_t* bytes, int device) { ENTER(deviceMemory(bytes, device)); }
int hipDeviceGetAttribute(int* value, int attribute, int device) { ENTER(deviceAttribute(value, attribute, device)); }
int hipDeviceComputeCapability(int* major, int* minor, int device) { ENTER(deviceCapability(major, minor, device)); }
int hipSetDevice(int device) { ENTER(currentDevice = checkedDevice(device)); }

int hipMemGetInfo(size_t* free, size_t* total) { ENTER(memoryInfo(free, total)); }
int hipMalloc(Handle* address, size_t size) { ENTER(allocateDevice(address, size)); }
int hipFree(Handle address) { ENTER(freeDevice(address)); }
int hipHostMalloc(Handle* address, size_t size, unsigned flags) { ENTER(allocatePinned(address, size, flags)); }
int hipHostFree(Handle address) { ENTER(freePinned(address)); }
int hipMemcpyHtoDAsync(Handle to, Handle from, size_t size, Handle stream) { ENTER(upload(to, from, size, stream)); }

int hipStreamCreateWithFlags(Handle* stream, unsigned flags) { ENTER(newStream(stream, flags)); }
int hipStreamSynchronize(Handle stream) { ENTER(syncStream(stream)); }
int hipStreamDestroy(Handle stream) { ENTER(destroyStream(stream)); }
int hipEventCreateWithFlags(Handle* event, unsigned flags) { ENTER(newEvent(event, flags)); }
int hipEventRecord(Handle event, Handle stream) { ENTER(recordEvent(event, stream)); }
int hipEventSynchronize(Handle event) { ENTER(syncEvent(event)); }
int hipEventElapsedTime(float* milliseconds, Handle from, Handle to) { ENTER(elapsedTime(milliseconds, from, to)); }
int hipEventDestroy(Handle event) { ENTER(destroy<Event>(event)); }

int hipModuleLoadData(Handle* module, const char* image) { ENTER(loadModule(module, image)); }
int hipModuleGetFunction(Handle* kernel, Handle module, const char* name) { ENTER(findKernel(kernel, module, name)); }
int hipModuleUnload(Handle module) { ENTER(destroy<Module>(module)); }
int hipModuleLaunchKernel(Handle kernel, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
    unsigned blockZ, unsigned sharedBytes, Handle stream, void** parameters, void** extra) {
  ENTER(launch(kernel, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, stream, parameters, extra));
}

int hipStreamBeginCapture(Handle stream, int mode) { ENTER(beginCapture(stream, mode)); }
int hipStreamEndCapture(Handle stream, Handle* graph) {
  return enter(__func__, [&] { endCapture(stream, graph); }, [&] { takeCapture(stream, graph); });
}
int hipGraphDestroy(Handle graph) { ENTER(destroy<Graph>(graph)); }
int hipGraphInstantiateWithFlags(Handle* instance, Handle graph, uint64_t flags) { ENTER(instantiate(instance, graph, flags)); }
int hipGraphLaunch(Handle instance, Handle stream) { ENTER(launchGraph(instance, stream)); }
int hipGraphExecDestroy(Handle instance) { ENTER(destroy<Instance>(instance)); }

const char* hipGetErrorName(int code) {
  enter(__func__, [] {});
  return namesOf(code).hip;
}

}  // extern "C"
