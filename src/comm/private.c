#include "comm/private.h"

#define ADDRESS(name, ...) name,
#define TYPED_ADDRESS(result, name, ...) name,

const slw_private slw_private_table = {SLW_PRIVATE_FUNCTIONS(TYPED_ADDRESS, ADDRESS)};
