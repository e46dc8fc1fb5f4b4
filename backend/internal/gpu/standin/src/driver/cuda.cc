// The entry points of CUDA's driver.
#include "controls.h"
#include "graphs.h"
#include "launches.h"

using namespace standin;

extern "C" {

int cuInit(unsigned flags) { ENTER(initialize(flags)); }
int cuDriverGetVersion(int* version) { ENTER(*version = state.card.driverVersion); }
int cuDeviceGetCount(int* count) { ENTER(*count = deviceCount()); }
int cuDeviceGet(int* device, int index) { ENTER(*device = checkedDevice(index)); }
int cuDeviceGetName(char* name, int size, int device) { ENTER(deviceName(name, size, device)); }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { ENTER(deviceMemory(bytes, device)); }
int cuDeviceGetAttribute(int* value, int attribute, int device) { ENTER(deviceAttribute(value, attribute, device)); }
int cuDeviceComputeCapability(int* major, int* minor, int device) { ENTER(deviceCapability(major, minor, device)); }
int cuDevicePrimaryCtxRetain(Handle* context, int device) { ENTER(*context = retainContext(device)); }
int cuDevicePrimaryCtxRelease_v2(int device) { ENTER(releaseContext(device)); }
int cuCtxSetCurrent(Handle context) { ENTER(setContext(context)); }

int cuMemGetInfo_v2(size_t* free, size_t* total) { ENTER(memoryInfo(free, total)); }
int cuMemAlloc_v2(Handle* address, size_t size) { ENTER(allocateDevice(address, size)); }
int cuMemFree_v2(Handle address) { ENTER(freeDevice(address)); }
int cuMemHostAlloc(Handle* address, size_t size, unsigned flags) { ENTER(allocatePinned(address, size, flags)); }
int cuMemFreeHost(Handle address) { ENTER(freePinned(address)); }
int cuMemcpyHtoDAsync_v2(Handle to, Handle from, size_t size, Handle stream) { ENTER(upload(to, from, size, stream)); }

int cuStreamCreate(Handle* stream, unsigned flags) { ENTER(newStream(stream, flags)); }
int cuStreamSynchronize(Handle stream) { ENTER(syncStream(stream)); }
int cuStreamDestroy_v2(Handle stream) { ENTER(destroyStream(stream)); }
int cuEventCreate(Handle* event, unsigned flags) { ENTER(newEvent(event, flags)); }
int cuEventRecord(Handle event, Handle stream) { ENTER(recordEvent(event, stream)); }
int cuEventSynchronize(Handle event) { ENTER(syncEvent(event)); }
int cuEventElapsedTime(float* milliseconds, Handle from, Handle to) { ENTER(elapsedTime(milliseconds, from, to)); }
int cuEventDestroy_v2(Handle event) { ENTER(destroy<Event>(event)); }

int cuModuleLoadData(Handle* module, const char* image) { ENTER(loadModule(module, image)); }
int cuModuleGetFunction(Handle* kernel, Handle module, const char* name) { ENTER(findKernel(kernel, module, name)); }
int cuFuncSetAttribute(Handle kernel, int attribute, int value) { ENTER(setKernelAttribute(kernel, attribute, value)); }
int cuModuleUnload(Handle module) { ENTER(destroy<Module>(module)); }
int cuLaunchKernel(Handle kernel, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
    unsigned blockZ, unsigned sharedBytes, Handle stream, void** parameters, void** extra) {
  ENTER(launch(kernel, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, stream, parameters, extra));
}

int cuStreamBeginCapture_v2(Handle stream, int mode) { ENTER(beginCapture(stream, mode)); }
int cuStreamEndCapture(Handle stream, Handle* graph) {
  return enter(__func__, [&] { endCapture(stream, graph); }, [&] { takeCapture(stream, graph); });
}
int cuGraphDestroy(Handle graph) { ENTER(destroy<Graph>(graph)); }
int cuGraphInstantiateWithFlags(Handle* instance, Handle graph, uint64_t flags) { ENTER(instantiate(instance, graph, flags)); }
int cuGraphLaunch(Handle instance, Handle stream) { ENTER(launchGraph(instance, stream)); }
int cuGraphExecDestroy(Handle instance) { ENTER(destroy<Instance>(instance)); }

int cuGetErrorName(int code, const char** name) {
  ENTER(require((*name = namesOf(code).cuda), InvalidValue, "the code is unknown"));
}

}  // extern "C"
