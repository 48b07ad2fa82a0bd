/* Finds out which ranks of a job are still there, by dialling each. It works after a failure. */
#ifndef BOOTSTRAP_CENSUS_H
#define BOOTSTRAP_CENSUS_H

#include "bootstrap/job.h"

/* Lists, in order, those that refuse or stay silent. `lost` has room for all. */
chorale_status census_take(const struct job *job, int *lost, int *count);

#endif
