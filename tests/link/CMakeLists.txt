slw_add_test(link_profile SOURCES profile.c)
