"""Takes `interpreter` from Tandem, and other modules from the real package if it is installed."""

from importlib.metadata import version

from tandem._stand_ins.installing import take_over

__version__ = version(__name__)
take_over(__name__, __file__, __path__)
