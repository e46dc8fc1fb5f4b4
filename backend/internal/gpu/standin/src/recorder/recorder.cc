// The entry points of CUDA's driver and NCCL that give something back, or that are counted.
// The others succeed and do nothing. Parameters that are not used are left off at the end.
#include <cstdlib>
#include <cstring>
#include <utility>

#include "log.h"

using namespace recorder;
using Name = std::pair<std::string, int>;

// Eight cards of this size hold Kimi K3.
constexpr std::uint64_t Memory = 288'000'000'000;

static thread_local int groupDepth;
static thread_local std::int64_t groupBytes;

template <class T, class Value>
static int give(T* result, Value value) {
  *result = value;
  return 0;
}

static int sendFloats(std::size_t count) {
  groupBytes += sizeof(float) * count;
  return groupDepth ? 0 : enter({Exchange, 0, {}, 0, std::exchange(groupBytes, 0)});
}

static int await() {
  return enter({Wait}, [](Card& card) { card.values.erase(); });
}

extern "C" {

int cuDriverGetVersion(int* version) { return give(version, 12090); }
int cuDeviceGetCount(int* count) { return give(count, Cards); }
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceGetName(char* name, int size) { return !std::strncpy(name, "recorder", size); }
int cuDeviceTotalMem_v2(std::uint64_t* bytes) { return give(bytes, Memory); }
int cuDeviceComputeCapability(int* major, int* minor) { return give(major, 9) | give(minor, 0); }
int cuDeviceGetAttribute(int* multiprocessors) { return give(multiprocessors, 132); }
int cuDevicePrimaryCtxRetain(Card** context, int device) { return give(context, &cards[device]); }
int cuCtxSetCurrent(Card* context) { return give(&current, context); }

int cuMemGetInfo_v2(std::uint64_t* free, std::uint64_t* total) { return give(free, Memory) | give(total, Memory); }
int cuMemAlloc_v2(std::uint64_t* address) { return give(address, OnCard) | enter({Allocation}); }
int cuMemHostAlloc(void** address, std::size_t size) { return give(address, std::calloc(size, 1)) | enter({Allocation}); }
int cuMemFreeHost(void* address) { return std::free(address), 0; }
int cuMemcpyHtoDAsync_v2(float* to, const float* from, std::int64_t size) {
  return enter({Upload, 0, {}, 0, size}, [&](Card& card) { card.values.upload(to, from, size); });
}

int cuStreamCreate(Card** stream) { return give(stream, current); }
int cuStreamSynchronize() { return await(); }
int cuEventCreate(Card** event) { return give(event, current); }
int cuEventSynchronize() { return await(); }
int cuEventElapsedTime(float* milliseconds) { return give(milliseconds, 1e-3f); }

int cuModuleLoadData(Card** module) { return give(module, current); }
int cuModuleGetFunction(const Name** kernel, Card*, const char* name) {
  std::lock_guard lock(tables);
  return give(kernel, &kernels.emplace_back(name, kernels.size()));
}
int cuLaunchKernel(const Name* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned, unsigned sharedBytes, Card*,
                   const CopyArgs** parameters) {
  return enter({Kernel, kernel->second, {x, y, z}, threads, sharedBytes}, [&](Card& card) {
    if (kernel->first != CopyKernel) return card.capture ? card.capture->effects.erase() : card.values.erase();
    const Copy copy = {**parameters, x};
    card.capture ? card.capture->effects.copies.push_back(copy) : card.values.copy(copy);
  });
}

int cuStreamBeginCapture_v2() {
  return enter({Capture}, [](Card& card) {
    std::lock_guard lock(tables);
    card.capture = &graphs.emplace_back(Graph{Cards + int(graphs.size())});
  });
}
int cuStreamEndCapture(Card* stream, Graph** graph) {
  std::lock_guard lock(stream->mutex);
  return give(graph, std::exchange(stream->capture, nullptr));
}
int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph) { return give(instance, graph); }
int cuGraphLaunch(const Graph* graph) {
  return enter({GraphLaunch, graph->number}, [&](Card& card) { card.values.apply(graph->effects); });
}

int ncclGetVersion(int* version) { return give(version, 22703); }
int ncclCommInitRankConfig(Card** communicator) { return give(communicator, current); }
int ncclCommGetAsyncError(Card*, int* status) { return give(status, 0); }
int ncclGroupStart() { return groupDepth++, 0; }
int ncclGroupEnd() { return groupDepth--, sendFloats(0); }
int ncclSend(const float*, std::size_t count) { return sendFloats(count); }
int ncclAllGather(const float*, float*, std::size_t count) { return sendFloats(count); }

}  // extern "C"
