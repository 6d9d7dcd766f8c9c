target_sources(muster PRIVATE
  container.cc
  files.cc
  flags.cc
  joiner.cc
  launcher.cc
  network.cc
  node_output.cc
  outlet.cc
  output_pump.cc
  pod.cc
  process_group.cc
  report.cc
  roster.cc
  schedulers.cc
  settings.cc
  spawn.cc
  translate.cc)
