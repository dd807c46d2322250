"""Remove sparse corruption from pictures, with no clean data and no tuning."""

import lazy_loader

# torch and scikit-learn take seconds to import, so names load on first use. The stub lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
