import os

import pytest

pytest.register_assert_rewrite("ranks")
os.environ.update(GOCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
