package driver

// A Function is one that CUDA's driver and HIP's runtime both have, under their own names.
type Function int

const (
	Init Function = iota
	Version
	DeviceCount
	DeviceGet
	DeviceName
	DeviceMemory
	DeviceCapability
	DeviceAttribute
	RetainContext
	ReleaseContext
	SetContext
	SetDevice
	MemoryInfo
	Alloc
	Free
	AllocHost
	FreeHost
	Upload
	NewStream
	SyncStream
	DestroyStream
	NewEvent
	RecordEvent
	SyncEvent
	DestroyEvent
	ElapsedTime
	LoadModule
	FindKernel
	SetKernelAttribute
	UnloadModule
	Launch
	BeginCapture
	EndCapture
	DestroyGraph
	Instantiate
	LaunchGraph
	DestroyInstance
	ErrorName
	ErrorNameResult

	functionCount
)

// Signatures has a letter for the result of each function, and after a colon one for each
// parameter: i is a 32-bit integer, z a 64-bit one, and p a pointer or a device address.
var Signatures = [functionCount]string{
	Init: "i:i", Version: "i:p",
	DeviceCount: "i:p", DeviceGet: "i:pi", DeviceName: "i:pii", DeviceMemory: "i:pi", DeviceCapability: "i:ppi",
	DeviceAttribute: "i:pii",
	RetainContext:   "i:pi", ReleaseContext: "i:i", SetContext: "i:p", SetDevice: "i:i",
	MemoryInfo: "i:pp", Alloc: "i:pz", Free: "i:p", AllocHost: "i:pzi", FreeHost: "i:p", Upload: "i:ppzp",
	NewStream: "i:pi", SyncStream: "i:p", DestroyStream: "i:p",
	NewEvent: "i:pi", RecordEvent: "i:pp", SyncEvent: "i:p", DestroyEvent: "i:p",
	ElapsedTime: "i:ppp",
	LoadModule:  "i:pp", FindKernel: "i:ppp", SetKernelAttribute: "i:pii", UnloadModule: "i:p", Launch: "i:piiiiiiippp",
	BeginCapture: "i:pi", EndCapture: "i:pp", DestroyGraph: "i:p",
	Instantiate: "i:ppz", LaunchGraph: "i:pp", DestroyInstance: "i:p",
	ErrorName: "i:ip", ErrorNameResult: "p:i",
}

// Both vendors give these the same values.
const (
	CodeOutOfMemory = 2
	CodeOldDriver   = 35
	CodeNoDevice    = 100

	StreamNonBlocking  = 1
	EventWithoutTiming = 2
	CaptureThisThread  = 1
)

// Only CUDA has these.
const (
	CodeStubLibrary          = 34
	CodeInvalidImage         = 200
	CodeNoBinaryForChip      = 209
	CodeInvalidSource        = 300
	AttributeMostSharedBytes = 8
)

// These are each vendor's attribute for the number of multiprocessors.
const MultiprocessorsInCUDA, MultiprocessorsInHIP = 16, 63

// Symbols names each function in one vendor's library, or leaves out one that it does without.
type Symbols [functionCount]string

// CUDA binds the _v2 forms, since the older ones have 32-bit device addresses.
var CUDA = Symbols{
	Init: "cuInit", Version: "cuDriverGetVersion",
	DeviceCount: "cuDeviceGetCount", DeviceGet: "cuDeviceGet", DeviceName: "cuDeviceGetName",
	DeviceMemory: "cuDeviceTotalMem_v2", DeviceCapability: "cuDeviceComputeCapability", DeviceAttribute: "cuDeviceGetAttribute",
	RetainContext: "cuDevicePrimaryCtxRetain", ReleaseContext: "cuDevicePrimaryCtxRelease_v2", SetContext: "cuCtxSetCurrent",
	MemoryInfo: "cuMemGetInfo_v2", Alloc: "cuMemAlloc_v2", Free: "cuMemFree_v2",
	AllocHost: "cuMemHostAlloc", FreeHost: "cuMemFreeHost", Upload: "cuMemcpyHtoDAsync_v2",
	NewStream: "cuStreamCreate", SyncStream: "cuStreamSynchronize", DestroyStream: "cuStreamDestroy_v2",
	NewEvent: "cuEventCreate", RecordEvent: "cuEventRecord", SyncEvent: "cuEventSynchronize", DestroyEvent: "cuEventDestroy_v2",
	ElapsedTime: "cuEventElapsedTime",
	LoadModule:  "cuModuleLoadData", FindKernel: "cuModuleGetFunction", SetKernelAttribute: "cuFuncSetAttribute",
	UnloadModule: "cuModuleUnload", Launch: "cuLaunchKernel",
	BeginCapture: "cuStreamBeginCapture_v2", EndCapture: "cuStreamEndCapture", DestroyGraph: "cuGraphDestroy",
	Instantiate: "cuGraphInstantiateWithFlags", LaunchGraph: "cuGraphLaunch", DestroyInstance: "cuGraphExecDestroy",
	ErrorName: "cuGetErrorName",
}

// HIP takes no device properties, whose struct changes between releases.
var HIP = Symbols{
	Init: "hipInit", Version: "hipRuntimeGetVersion",
	DeviceCount: "hipGetDeviceCount", DeviceGet: "hipDeviceGet", DeviceName: "hipDeviceGetName",
	DeviceMemory: "hipDeviceTotalMem", DeviceCapability: "hipDeviceComputeCapability", DeviceAttribute: "hipDeviceGetAttribute",
	SetDevice:  "hipSetDevice",
	MemoryInfo: "hipMemGetInfo", Alloc: "hipMalloc", Free: "hipFree",
	AllocHost: "hipHostMalloc", FreeHost: "hipHostFree", Upload: "hipMemcpyHtoDAsync",
	NewStream: "hipStreamCreateWithFlags", SyncStream: "hipStreamSynchronize", DestroyStream: "hipStreamDestroy",
	NewEvent: "hipEventCreateWithFlags", RecordEvent: "hipEventRecord", SyncEvent: "hipEventSynchronize", DestroyEvent: "hipEventDestroy",
	ElapsedTime: "hipEventElapsedTime",
	LoadModule:  "hipModuleLoadData", FindKernel: "hipModuleGetFunction",
	UnloadModule: "hipModuleUnload", Launch: "hipModuleLaunchKernel",
	BeginCapture: "hipStreamBeginCapture", EndCapture: "hipStreamEndCapture", DestroyGraph: "hipGraphDestroy",
	Instantiate: "hipGraphInstantiateWithFlags", LaunchGraph: "hipGraphLaunch", DestroyInstance: "hipGraphExecDestroy",
	ErrorNameResult: "hipGetErrorName",
}
