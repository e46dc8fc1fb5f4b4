// NCCL's types: from its own header if the build has that, which then checks every entry point.
#pragma once

#ifdef REAL_NCCL_HEADER
#include <nccl.h>
#else
#include <cstddef>

using cudaStream_t = struct CUstream_st*;
using ncclComm_t = struct ncclComm*;

enum ncclResult_t { ncclSuccess, ncclUnhandledCudaError, ncclInvalidArgument = 4, ncclInvalidUsage, ncclInProgress = 7 };
enum ncclDataType_t { ncclFloat32 = 7 };

struct ncclUniqueId {
  char internal[128];
};

struct ncclConfig_t {
  std::size_t size;
  unsigned magic, version;
  int blocking;
};
#endif
