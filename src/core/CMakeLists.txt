target_sources(muster PRIVATE
  client.cc
  connection.cc
  keys.cc
  leases.cc
  log.cc
  loop.cc
  resuming_watch.cc
  retry.cc
  session.cc
  status.cc
  store.cc
  subscriber.cc
  text.cc
  txn.cc
  view.cc
  watcher.cc
  worker.cc)
