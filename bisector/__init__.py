"""Find the commit or driver version that broke or fixed a test.

The command line is the public interface; the modules of this package are not.
"""

__version__ = "0.1.0"
