// A member that has finished leaves a mark, and the last to do so completes the job. It does not
// leave that to the coordinator, which may have finished and died.
//
// On a full store the mark is the deletion of its working key. A death deletes a node's record too,
// so a record without a working key says that the node has finished.
#include <map>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "muster/errors.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/protocol/member_table.h"
#include "rendezvous/protocol/node_machine.h"

namespace muster::rendezvous {

void NodeMachine::On(const event::Finish& /*finish*/) {
  if (!in_round_) return;
  Next(Purpose::kMarkFinished,
       round_.Fenced({.then = {Op::Put(FinishedKey(round_.rank), "", round_.sealed.lease),
                               CountKeys(kFinishedPrefix)}}));
}

void NodeMachine::OnFinishAnswer(const event::Answer& answer) {
  const absl::Status& error = answer.reply.status();
  if (answer.purpose == Purpose::kMarkLater) return On(event::Finish{});
  if (answer.purpose == Purpose::kMarkFinished) {
    store_full_ = IsStoreFull(error) ? error : absl::OkStatus();
    if (!store_full_.ok()) {
      // A release that put no key to delete may have sealed the round.
      if (!round_.sealed.has_unfinished_key) return Do(action::FinishFailed{error});
      return Next(Purpose::kMarkByDelete,
                  round_.Fenced({.then = {Op::Delete(KeyRange::Key(WorkingKey(options_.name))),
                                          CountKeys(kFinishedPrefix), CountKeys(kMembersPrefix),
                                          CountKeys(kWorkingPrefix)}}));
    }
    if (!error.ok() && !IsStoreReset(error)) return Do(action::FinishFailed{error});
  }

  // After any other error or a failed guard, the view will tell what has become of the round.
  if (error.ok() && answer.reply->txn.succeeded) {
    const TxnResult& result = answer.reply->txn;
    if (answer.purpose == Purpose::kComplete) return;
    if (answer.purpose == Purpose::kCheckFinished) {
      OnMembersRead(result);
    } else {
      finished_ = true;
      // Counts are cheap, but take in keys that no member wrote.
      std::int64_t at_most = result.results[1].count;
      if (!store_full_.ok()) at_most += result.results[2].count - result.results[3].count;
      // A coordinator resigns when it cannot record that a member was lost.
      if (at_most >= round_.size ||
          (!store_full_.ok() && session_.view.coordinator_revision == 0)) {
        Next(Purpose::kCheckFinished,
             round_.Fenced({.then = {ReadPrefix(kMemberTablePrefix), ReadPrefix(kWorkingPrefix)}}));
      }
    }
  }
  // If the store gets room, the others finish by their marks, and look for this node's.
  if (!next_ && !store_full_.ok()) {
    Next(Purpose::kMarkLater, request::Timer{now_.steady + kFullStorePause});
  }
}

void NodeMachine::OnMembersRead(const TxnResult& found) {
  const MemberTable table = MemberTable::Of(keys_, found.results[0].kvs);
  std::set<std::string> working;
  for (const KeyValue& kv : found.results[1].kvs) working.insert(kv.key);
  std::map<Revision, bool> done_by_record;
  for (const auto& [name, member] : table.members) {
    done_by_record[member.revision] =
        member.record.has_working_key && !working.contains(WorkingKey(name));
  }
  bool all_finished = true;
  for (int rank = 0; rank < round_.size; ++rank) {
    if (table.finished.contains(rank)) continue;
    const auto record = done_by_record.find(round_.sealed.members.at(rank));
    all_finished &= record != done_by_record.end() && record->second;
    if (record == done_by_record.end() && !store_full_.ok()) {
      return Do(action::FinishFailed{
          core::WithContext(std::exchange(store_full_, absl::OkStatus()),
                            absl::StrCat("the node of rank ", rank,
                                         " is gone, and a full store cannot restart the job"))});
    }
  }
  if (!all_finished) return;
  const Cause cause{.kind = Cause::Kind::kEnded, .peer = options_.name, .token = incarnation_};
  Ending ending = End(round_.sealed, Phase::kCompleted, cause, now_.wall);
  ending.txn = round_.Fenced(std::move(ending.txn));
  Next(Purpose::kComplete, std::move(ending));
}

}  // namespace muster::rendezvous
