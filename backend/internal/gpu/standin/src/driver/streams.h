// Streams and events. No work is done until somebody waits for it.
#pragma once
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
  bool captured = false, timed = false;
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

// A real driver may wait for all the cards of its process when it allocates, while it keeps other threads
// from launching what an exchange on one of them waits for.
inline void forbidExchanges() {
  if (!state.card.wary) return;
  forEach<Stream>([](Stream& stream) {
    for (const Work& work : stream.queue) require(!work.ready, IllegalState, "this can deadlock beside an exchange that is under way");
  });
}

// Does a stream's next work, unless that is held up.
inline bool advance(Stream& stream) {
  try {
    const Work& work = stream.queue.front();
    if (work.ready && !work.ready()) return false;
    work.run();
  } catch (const Refusal&) {
    state.devices[stream.device].faulted = true;
    forEach<Stream>([&](Stream& other) {
      if (other.device == stream.device) other.queue.clear();
    });
    throw;
  }
  stream.queue.pop_front();
  stream.doneCount++;
  return true;
}

// A real card gets to its exchanges whether or not its host waits.
inline void advanceOthers(const Stream& own) {
  forEach<Stream>([&](Stream& other) {
    const auto exchanges = [](const Work& work) { return bool(work.ready); };
    try {
      while (&other != &own && std::any_of(other.queue.begin(), other.queue.end(), exchanges) && advance(other)) continue;
    } catch (const Refusal& refusal) {
      complain("another device", refusal);
    }
  });
}

// While it is held up, it lets other threads into the driver.
inline void runUntil(Stream& stream, std::uint64_t doneCount) {
  while (stream.doneCount < doneCount) {
    requireSoundDevice();
    if (advance(stream)) continue;
    advanceOthers(stream);
    if (!advance(stream)) letOthersIn();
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
  find<Event>(*handle).timed = !(flags & 2);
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

// Whatever lies between the events takes a microsecond each.
inline void elapsedTime(float* milliseconds, Handle from, Handle to) {
  const Event &start = find<Event>(from), &end = find<Event>(to);
  require(start.timed && end.timed && start.stream && start.stream == end.stream, InvalidValue, "the events are not timed on one stream");
  require(find<Stream>(end.stream).doneCount >= std::max(start.doneCount, end.doneCount), InvalidValue, "an event has not come yet");
  *milliseconds = 1e-3f * std::int64_t(end.doneCount - start.doneCount - 1);
}

}  // namespace standin
