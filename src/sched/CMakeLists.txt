target_sources(slimwire_objects PRIVATE
  candidates.c cost.c measure.c policy.c predict.c scheduler.c table.c table_json.c)
