"""Image data set audits and defect detection, in Python and in Apache Airflow 3.

Every Airflow process imports this package, so the names in `__init__.pyi` load only when used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
