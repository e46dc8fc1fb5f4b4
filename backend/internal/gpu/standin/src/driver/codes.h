// Result codes, for which both vendors have the same numbers.
#pragma once

namespace standin {

enum Code {
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  OldDriver = 35,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  NoBinaryForChip = 209,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchOutOfResources = 701,
  LaunchFailed = 719,
  NotWhileCapturing = 900,
  CaptureInvalidated = 901,
  CapturedEvent = 907,
  CaptureOnWrongThread = 908,
};

struct CodeNames {
  int code;
  const char *cuda, *hip;
};

constexpr CodeNames codeNames[] = {
    {0, "CUDA_SUCCESS", "hipSuccess"},
    {InvalidValue, "CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"},
    {OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"},
    {NotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "hipErrorNotInitialized"},
    {OldDriver, nullptr, "hipErrorInsufficientDriver"},
    {NoDevice, "CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"},
    {InvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "hipErrorInvalidDevice"},
    {InvalidImage, "CUDA_ERROR_INVALID_IMAGE", "hipErrorInvalidImage"},
    {InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "hipErrorInvalidContext"},
    {NoBinaryForChip, "CUDA_ERROR_NO_BINARY_FOR_GPU", "hipErrorNoBinaryForGpu"},
    {InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "hipErrorInvalidHandle"},
    {IllegalState, "CUDA_ERROR_ILLEGAL_STATE", "hipErrorIllegalState"},
    {NotFound, "CUDA_ERROR_NOT_FOUND", "hipErrorNotFound"},
    {IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress"},
    {LaunchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "hipErrorLaunchOutOfResources"},
    {LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "hipErrorLaunchFailure"},
    {NotWhileCapturing, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "hipErrorStreamCaptureUnsupported"},
    {CaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "hipErrorStreamCaptureInvalidated"},
    {CapturedEvent, "CUDA_ERROR_CAPTURED_EVENT", "hipErrorCapturedEvent"},
    {CaptureOnWrongThread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "hipErrorStreamCaptureWrongThread"},
};

inline CodeNames namesOf(int code) {
  for (const CodeNames& names : codeNames) {
    if (names.code == code) return names;
  }
  return {code, nullptr, "hipErrorUnknown"};
}

}  // namespace standin
