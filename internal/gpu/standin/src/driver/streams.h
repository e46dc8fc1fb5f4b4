// Streams and events. No work is done until somebody waits for it.
#pragma once
#include <thread>

#include "devices.h"

namespace standin {

struct Capture {
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Work> work;
  bool invalidated = false;
};

struct Stream : Object {
  std::deque<Work> queue;
  std::uint64_t doneCount = 0;
  std::unique_ptr<Capture> capture;
};

// An event has happened once its stream has done so much work.
struct Event : Object {
  Handle stream = 0;
  std::uint64_t doneCount = 0;
  bool captured = false;
};

inline void submit(Handle handle, Work work) {
  Stream& stream = find<Stream>(handle);
  requireSoundDevice();
  work.uses.insert(handle);
  if (!stream.capture) return stream.queue.push_back(std::move(work));
  require(!stream.capture->invalidated, CaptureInvalidated, "an earlier call has spoiled the capture");
  stream.capture->work.push_back(std::move(work));
}

inline void forbidCapture(Stream& stream) {
  if (!stream.capture) return;
  stream.capture->invalidated = true;
  throw Refusal{NotWhileCapturing, "a stream is being captured"};
}

// A thread that captures may neither wait nor allocate.
inline void forbidOwnCaptures() {
  forEach<Stream>([](Stream& stream) {
    if (stream.capture && stream.capture->thread == std::this_thread::get_id()) forbidCapture(stream);
  });
}

inline void runUntil(Stream& stream, std::uint64_t doneCount) {
  try {
    for (; stream.doneCount < doneCount; stream.doneCount++) {
      stream.queue.front().run();
      stream.queue.pop_front();
    }
  } catch (const Refusal&) {
    ownDevice().faulted = true;
    forEach<Stream>([](Stream& other) {
      if (other.device == currentDevice) other.queue.clear();
    });
    throw;
  }
}

template <class T>
void destroy(Handle handle) {
  find<T>(handle);
  forEach<Stream>([&](Stream& stream) {
    for (const Work& work : stream.queue) require(!work.uses.count(handle), IllegalState, "queued work still uses it");
  });
  state.objects.erase(handle);
}

inline void newStream(Handle* handle, unsigned flags) {
  require(flags <= 1, InvalidValue, "the flags are unknown");
  add<Stream>(handle);
}

inline void syncStream(Handle handle) {
  Stream& stream = find<Stream>(handle);
  forbidCapture(stream);
  forbidOwnCaptures();
  requireSoundDevice();
  runUntil(stream, stream.doneCount + stream.queue.size());
}

inline void destroyStream(Handle handle) {
  forbidCapture(find<Stream>(handle));
  destroy<Stream>(handle);
}

inline void newEvent(Handle* handle, unsigned flags) {
  require(flags <= 3, InvalidValue, "the flags are unknown");
  add<Event>(handle);
}

inline void recordEvent(Handle handle, Handle streamHandle) {
  Event& event = find<Event>(handle);
  submit(streamHandle, {[] {}, {handle}});
  const Stream& stream = find<Stream>(streamHandle);
  event.stream = streamHandle, event.doneCount = stream.doneCount + stream.queue.size(), event.captured = bool(stream.capture);
}

inline void syncEvent(Handle handle) {
  const Event& event = find<Event>(handle);
  require(!event.captured, CapturedEvent, "the event was last recorded in a capture");
  forbidOwnCaptures();
  requireSoundDevice();
  if (state.objects.count(event.stream)) runUntil(find<Stream>(event.stream), event.doneCount);
}

}  // namespace standin
