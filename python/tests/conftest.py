import os

# Flower reads these on import, and the programs that the tests start inherit them.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)

# The tests run several processes at once.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
