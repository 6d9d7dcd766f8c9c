target_sources(muster PRIVATE connect.cc)
