target_sources(slimwire_objects PRIVATE link.c profile.c profile_read.c profile_write.c typical.c units.c)
