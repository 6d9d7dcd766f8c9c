target_sources(muster PRIVATE
  container.cc
  files.cc
  process_group.cc
  spawn.cc)
