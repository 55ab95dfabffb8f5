"""Train and compare question-answering models that do not lean on shortcuts.

`__init__.pyi` lists the whole public interface. Its names load on first use, so that commands
which need no JAX start without it.
"""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
