// Asynchronous copies to shared memory.
#pragma once
#include "processor.h"

namespace standin {

// A real copy may land at any time until it is awaited. So its destination is spoiled at
// once, which shows a reader of the old contents, and filled at the last moment.
void queueCopy(Chunk* shared, const Chunk* global, bool wanted) {
  Processor& p = processor();
  if ((u64(shared) | u64(global)) % sizeof(Chunk)) fail("a copy is misaligned");
  if (u64(shared) < u64(p.shared) || u64(shared + 1) > u64(p.shared) + p.launch->sharedBytes) fail("a copy goes outside shared memory");
  static_cast<void>(*reinterpret_cast<const volatile u32*>(global));
  const Chunk value = wanted ? *global : Chunk{};
  if (Lanes == 64) {
    *shared = value;
    return;
  }
  *shared = {{~0u, ~0u, ~0u, ~0u}};
  CopyQueue& queue = p.copyQueues[p.thread];
  queue.copies.push_back({value, shared, queue.closedGroups});
  p.copied = true;
}

// Only the age of a group matters, so an empty queue need not count.
void closeCopyGroup() {
  CopyQueue& queue = processor().copyQueues[running->thread];
  queue.closedGroups = queue.copies.empty() ? 0 : queue.closedGroups + 1;
}

void landCopies(int pendingGroups) {
  CopyQueue& queue = processor().copyQueues[running->thread];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group < queue.closedGroups - pendingGroups; ++copy) *copy->destination = copy->value;
  queue.copies.erase(queue.copies.begin(), copy);
}

inline void dropCopies(Processor& p) {
  if (!p.copied) return;
  for (int thread = 0; thread < p.threadCount; thread++) p.copyQueues[thread].copies.clear();
  p.copied = false;
}

}  // namespace standin
