// What the cards were asked for. internal/testkit/standin/recorder.go reads it.
#pragma once
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "copies.h"

namespace recorder {

constexpr int Cards = 8;

enum Kind : int { Mark, Kernel, GraphLaunch, Capture, Exchange, Upload, Wait, Allocation };

struct Call {
  Kind kind;
  // The number of a kernel or a graph.
  int subject = 0;
  unsigned grid[3] = {}, threads = 0;
  std::int64_t bytes = 0, nanoseconds = 0;
};

struct Graph {
  // Numbers below Cards are those of cards.
  int number;
  std::vector<Call> calls;
  Effects effects;
};

struct Card {
  std::mutex mutex;
  std::vector<Call> calls;
  Values values;
  Graph* capture = nullptr;
};

inline Card cards[Cards];
inline thread_local Card* current = cards;
inline std::atomic<bool> recording;

// These only grow, so their entries stay where they are.
inline std::mutex tables;
inline std::deque<Graph> graphs;
inline std::deque<std::pair<std::string, int>> kernels;

// The card must be locked.
inline void note(Card& card, Call call) {
  call.nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (card.capture) {
    card.capture->calls.push_back(call);
  } else if (recording) {
    card.calls.push_back(call);
  }
}

// Notes a call of the current card, and then does what more there is to it.
template <class More>
int enter(const Call& call, More more) {
  std::lock_guard lock(current->mutex);
  note(*current, call);
  more(*current);
  return 0;
}

inline int enter(const Call& call) {
  return enter(call, [](Card&) {});
}

extern "C" {

void recorderMark() {
  recording = true;
  for (Card& card : cards) {
    std::lock_guard lock(card.mutex);
    note(card, {Mark});
  }
}

void recorderStop() {
  recording = false;
  for (Card& card : cards) {
    std::lock_guard lock(card.mutex);
    card.calls.clear();
  }
}

std::int64_t recorderCalls(int list, const Call** first) {
  std::lock_guard lock(tables);
  const std::vector<Call>& calls = list < Cards ? cards[list].calls : graphs[list - Cards].calls;
  *first = calls.data();
  return calls.size();
}

const char* recorderName(int kernel) {
  std::lock_guard lock(tables);
  return kernels[kernel].first.c_str();
}

}  // extern "C"
}  // namespace recorder
