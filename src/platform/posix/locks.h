#pragma once

#include <pthread.h>

typedef pthread_mutex_t lg_mutex;
typedef pthread_cond_t lg_condition;
typedef pthread_once_t lg_once;

#define LG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define LG_CONDITION_INIT PTHREAD_COND_INITIALIZER
#define LG_ONCE_INIT PTHREAD_ONCE_INIT
