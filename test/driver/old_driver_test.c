/* The mock driver without its switch lacks the multicast functions, as older drivers do. */
#include "test/driver/fixture.h"

Test(old_driver, loads_and_ranks_fall_back_from_nvls, .init = fixture_open, .timeout = 60)
{
    fixture_join(2, "nvls");
    fixture_expect_fallback("cuda_ipc", "lacks cuMulticast");
    fixture_destroy();
}
