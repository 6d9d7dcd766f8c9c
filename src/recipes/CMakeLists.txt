target_sources(muster PRIVATE
  acquisition.cc
  election.cc
  hold.cc
  lock.cc
  mirror.cc
  names.cc
  parameter_servers.cc
  queue.cc
  registry.cc
  tenure.cc
  waiting.cc)
