/* liboqs-python 0.16 looks this function up on import, and liboqs 0.13 lacks it.
 * The test build has no signature schemes, so "no" is the right answer for every name. */

#include <stdbool.h>

bool OQS_SIG_supports_ctx_str(const char *alg_name) {
    (void)alg_name;
    return false;
}
