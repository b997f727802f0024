"""MaskGAN as pure functions (Fedus, Goodfellow and Dai 2018, arXiv 1801.07736).

For whole jobs on text, see `jaxctrl.train_maskgan` and `jaxctrl.load_maskgan`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
