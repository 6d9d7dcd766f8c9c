target_sources(muster PRIVATE
  engine.cc
  event_log.cc
  memory_backend.cc
  network.cc
  simulated_store.cc)
