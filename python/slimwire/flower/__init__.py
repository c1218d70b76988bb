"""Compression for Flower's Message API, in both directions.

```python
strategy = slimwire.flower.Compressed(FedAvg(), codec="int8")  # in the ServerApp
app = ClientApp(mods=[slimwire.flower.compression_mod])
```
"""

from .client import compression_mod
from .server import Compressed

__all__ = ["Compressed", "compression_mod"]
