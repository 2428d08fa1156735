#include "base/cache_folder.h"
