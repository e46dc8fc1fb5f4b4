// NCCL's communicators, and how they find each other.
#pragma once
#include <csignal>
#include <cstdlib>

#include "graphs.h"
#include "memory.h"
#include "nccl_types.h"

namespace standin {

// A send or a receive. It is posted while it is the turn of its exchange, and done once it has met its partner.
struct Transfer {
  bool sends;
  int from, to;
  Handle address;
  std::size_t bytes;
  // It is part of an all-gather.
  bool gathers = false;
  // Captured transfers count from 1 between each pair of ranks, so partners from one capture have the same number.
  std::uint64_t captured = 0;
  bool done = false;
  // Why it and its partner do not belong together.
  const char* mismatch = nullptr;
};

struct Clique {
  int size = 0;
  std::map<int, int> deviceOfRank;
  bool sharesDevice = false;
  // These are by sender, receiver, and whether it is the sender's end.
  using End = std::tuple<int, int, bool>;
  // The second set is for all-gathers.
  std::set<End> connected[2];
  std::map<End, std::uint64_t> captured;
  std::map<End, std::deque<std::shared_ptr<Transfer>>> posted;
};

// What queued work needs of a communicator, which it may outlive.
struct Member {
  std::shared_ptr<Clique> clique;
  int rank;
  bool aborted = false;
};

struct Exchange {
  std::shared_ptr<Member> member;
  Handle stream = 0;
  std::vector<std::shared_ptr<Transfer>> transfers;
  std::set<Handle> uses;
  bool posted = false;
};

struct Communicator : Object {
  std::shared_ptr<Member> member;
  // A poll has said that all ranks have joined.
  bool joined = false;
  bool inGroup = false;
  // A group that has ended gets to its stream only in a later poll.
  std::shared_ptr<Exchange> pending;
  bool polled = false;
};

inline std::map<std::string, std::shared_ptr<Clique>> cliques;

// Every byte counts, which shows an id that is passed wrongly.
inline void newID(ncclUniqueId* id) {
  for (unsigned i = 0; i < sizeof id->internal; i++) id->internal[i] = char(i + (cliques.size() >> i % 4 * 8));
  cliques[{id->internal, sizeof id->internal}] = std::make_shared<Clique>();
}

inline void join(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, const ncclConfig_t* config) {
  require(config && config->magic == 0xcafebeef && config->size >= offsetof(ncclConfig_t, blocking) + sizeof(int) && config->version >= 21400,
          ncclInvalidArgument, "the config was not initialized");
  require(config->blocking == 0, ncclInvalidUsage, "a blocking communicator cannot be aborted safely");
  const auto found = cliques.find({id.internal, sizeof id.internal});
  require(found != cliques.end(), ncclInvalidArgument, "the id is unknown");
  Clique& clique = *found->second;
  require(rank >= 0 && rank < size && !clique.deviceOfRank.count(rank), ncclInvalidArgument, "the rank is impossible, or taken");
  require(clique.size == 0 || clique.size == size, ncclInvalidArgument, "the ranks disagree on their number");
  if (state.card.takesSignals) std::signal(SIGSEGV, [](int) { std::abort(); });
  Handle own;
  add<Communicator>(&own).member = std::make_shared<Member>(Member{found->second, rank});
  *handle = reinterpret_cast<ncclComm_t>(own);
  for (const auto& [other, device] : clique.deviceOfRank) clique.sharesDevice |= device == currentDevice;
  clique.size = size, clique.deviceOfRank[rank] = currentDevice;
  while (state.card.blockingInit && int(clique.deviceOfRank.size()) < size) letOthersIn();
}

// Unlike find, it takes any current device.
inline Communicator& communicatorOf(ncclComm_t handle) {
  const auto found = state.objects.find(Handle(handle));
  auto* communicator = found == state.objects.end() ? nullptr : dynamic_cast<Communicator*>(found->second.get());
  require(communicator, ncclInvalidArgument, "the communicator is unknown, or given back already");
  return *communicator;
}

inline void leave(ncclComm_t handle, bool aborts) {
  Communicator& communicator = communicatorOf(handle);
  require(!communicator.inGroup, ncclInvalidUsage, "a group is using the communicator");
  if (!aborts) {
    require(communicator.joined && !communicator.pending, ncclInvalidUsage, "a call is still in progress");
    forEach<Stream>([&](Stream& stream) {
      for (const Work& work : stream.queue) require(!work.uses.count(Handle(handle)), ncclInvalidUsage, "queued work still uses it");
    });
  }
  require(aborts || !isCaptured(Handle(handle)), ncclInvalidUsage, "this would wait for ever, since a graph still has its work");
  communicator.member->aborted = aborts;
  while (isCaptured(Handle(handle))) letOthersIn();
  state.objects.erase(Handle(handle));
}

}  // namespace standin
