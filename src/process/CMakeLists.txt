target_sources(muster PRIVATE
  container.cc
  guard.cc
  guarded_process.cc
  program.cc
  signal_safe.cc
  watched_process.cc)
