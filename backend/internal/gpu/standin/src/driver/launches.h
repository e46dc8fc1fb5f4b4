// Modules, and the launches of their kernels.
#pragma once
#include "images.h"
#include "memory.h"

namespace standin {

struct Function {
  const Kernel* kernel;
  Handle module;
  unsigned mostSharedBytes = IsCUDA ? 48 << 10 : MostSharedBytes;
};

struct Module : Object {
  std::map<std::string, Handle> functions;
};

// A function is valid as long as its module.
inline std::map<Handle, Function> functions;

inline void loadModule(Handle* handle, const char* image) {
  requireSoundDevice();
  checkImage(image);
  add<Module>(handle);
}

inline void findKernel(Handle* handle, Handle moduleHandle, const char* name) {
  Module& module = find<Module>(moduleHandle);
  const Kernel* kernel = state.chip->kernels;
  while (kernel && std::strcmp(kernel->name, name) != 0) kernel = kernel->next;
  require(kernel, NotFound, "there is no such kernel");
  if (!module.functions.count(name)) {
    module.functions[name] = ++state.lastHandle;
    functions[state.lastHandle] = {kernel, moduleHandle};
  }
  *handle = module.functions[name];
}

inline Function& findFunction(Handle handle) {
  const auto found = functions.find(handle);
  require(found != functions.end(), InvalidHandle, "the kernel's handle is unknown");
  find<Module>(found->second.module);
  return found->second;
}

inline void setKernelAttribute(Handle handle, int attribute, int value) {
  constexpr int MostDynamicSharedBytes = 8;
  Function& function = findFunction(handle);
  require(attribute == MostDynamicSharedBytes, InvalidValue, "the attribute is unknown");
  require(value >= 0 && value <= MostSharedBytes, InvalidValue, "not every chip has so much shared memory");
  function.mostSharedBytes = value;
}

struct Extent {
  unsigned x, y, z;
};

inline void checkShape(const Function& function, Extent grid, Extent block, unsigned sharedBytes) {
  require(grid.x && grid.y && grid.z, InvalidValue, "the grid is empty");
  // HIP counts a grid's width in threads.
  const bool tooWide = grid.x > INT32_MAX || (!IsCUDA && std::uint64_t(grid.x) * block.x > UINT32_MAX);
  require(!tooWide && grid.y <= 65535 && grid.z <= 65535, InvalidValue, "the grid is too large");
  require(block.x && block.x % LANES == 0 && block.y == 1 && block.z == 1, InvalidValue, "the block is not a row of whole warps");
  require(block.x <= unsigned(std::min(function.kernel->mostThreads, MostBlockThreads)), InvalidValue,
          "the block has more threads than the kernel's bound");
  require(sharedBytes <= function.mostSharedBytes, InvalidValue, "the kernel may not have so much shared memory");
}

inline void launch(Handle handle, Extent grid, Extent block, unsigned sharedBytes, Handle stream, void** parameters, void** extra) {
  const Function& function = findFunction(handle);
  checkShape(function, grid, block, sharedBytes);
  require(parameters && parameters[0] && !extra, InvalidValue, "the struct must be the first of the kernel's parameters");
  std::vector<Handle> words(roundUp(function.kernel->argumentBytes, sizeof(Handle)) / sizeof(Handle));
  std::memcpy(words.data(), parameters[0], function.kernel->argumentBytes);

  // Memory that is reached only through other memory is not found here, but faults once it is freed.
  Work work{{}, {function.module}};
  for (Handle word : words) {
    if (const Handle memory = holderOf<Memory>(word, 1)) work.uses.insert(memory);
  }
  work.run = [=, kernel = function.kernel, words = std::move(words)] {
    // The parity of the count's bits has no period, so no kernel of a repeated sequence always gets one order.
    const bool downward = __builtin_parity(state.kernelsRun++);
    Fault fault;
    if (!state.chip->run({kernel, words.data(), {grid.x, grid.y, grid.z}, block.x, sharedBytes, state.card.wrongMatrixLayout, downward}, fault)) {
      throw Refusal{IllegalAddress, fault.text};
    }
  };
  submit(stream, std::move(work));
}

}  // namespace standin
