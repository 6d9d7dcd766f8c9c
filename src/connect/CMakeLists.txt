target_sources(muster PRIVATE connect.cc job_store.cc url.cc)
