// The entry points of NCCL and RCCL. They are in the driver's library, whose streams and memory they use.
#include "exchanges.h"

using namespace standin;

// The driver's own codes are all one to NCCL.
static ncclResult_t resultOf(int code) { return code > ncclInProgress ? ncclUnhandledCudaError : ncclResult_t(code); }

#define ENTER_NCCL(call) return resultOf(enter(__func__, [&] { call; }))

extern "C" {

ncclResult_t ncclGetVersion(int* version) { ENTER_NCCL(*version = state.card.ncclVersion); }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { ENTER_NCCL(newID(id)); }
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  const int code = enter(__func__, [&] { join(comm, size, id, rank, config); });
  return code ? resultOf(code) : ncclInProgress;
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) { ENTER_NCCL(*status = poll(comm)); }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { ENTER_NCCL(leave(comm, false)); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { ENTER_NCCL(leave(comm, true)); }

ncclResult_t ncclGroupStart() { ENTER_NCCL(startGroup()); }
ncclResult_t ncclGroupEnd() {
  ncclResult_t status = ncclSuccess;
  const int code = enter(__func__, [&] { status = endGroup(); }, takeGroup);
  return code ? resultOf(code) : status;
}
ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  ENTER_NCCL(addTransfer(true, buffer, count, type, peer, comm, stream));
}
ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  ENTER_NCCL(addTransfer(false, buffer, count, type, peer, comm, stream));
}
ncclResult_t ncclAllGather(const void* own, void* all, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  ncclResult_t status = ncclSuccess;
  const int code = enter(__func__, [&] { status = allGather(own, all, count, type, comm, stream); });
  return code ? resultOf(code) : status;
}

const char* ncclGetErrorString(ncclResult_t code) {
  return code == ncclInvalidArgument ? "invalid argument" : code == ncclInvalidUsage ? "invalid usage" : "unhandled error";
}

// The text is never freed, since the caller may move to another thread before it reads.
const char* ncclGetLastError(ncclComm_t) {
  static std::set<std::string> warnings;
  std::lock_guard lock(state.mutex);
  const std::string& all = state.complaints;
  return warnings.insert(all.substr(all.rfind('\n', all.size() - 2) + 1)).first->c_str();
}

}  // extern "C"
